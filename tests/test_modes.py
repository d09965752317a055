"""The shim's modes, which change on SIGHUP whether Berth is alive or not."""


def test_off_is_stock_nova_with_berth_dead(cloud, lab):
    hosts = cloud.use(3)
    project = cloud.project("tenant")
    lab.configure_shim(mode="off")

    servers = [project.boot(cloud.flavor(vcpus=2)) for _ in hosts]

    assert sorted(server.host for server in servers) == hosts
