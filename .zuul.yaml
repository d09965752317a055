- job:
    name: berth-devstack
    parent: devstack
    description: Berth's cloud tests, on a DevStack with eight fake compute hosts.
    run: devstack/cloud-tests.yaml
    timeout: 7200
    vars:
      devstack_plugins:
        berth: "https://{{ zuul.project.canonical_name }}"
      devstack_localrc:
        VIRT_DRIVER: fake
        NUMBER_FAKE_NOVA_COMPUTE: 8
      devstack_local_conf:
        post-config:
          $NOVA_CONF:
            quota:
              driver: nova.quota.NoopQuotaDriver
      devstack_services:
        c-api: false
        c-bak: false
        c-sch: false
        c-vol: false
        n-novnc: false
        s-account: false
        s-container: false
        s-object: false
        s-proxy: false

- project:
    check:
      jobs: [berth-devstack]
    gate:
      jobs: [berth-devstack]
