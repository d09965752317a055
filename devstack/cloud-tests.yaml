# The run playbook of the Zuul job berth-devstack.
- hosts: all
  # The role keeps its nodes in step, which needs this strategy.
  strategy: linear
  roles:
    - orchestrate-devstack

- hosts: controller
  tasks:
    - name: Run the cloud tests
      become: true
      become_user: stack
      shell:
        executable: /bin/bash
        chdir: "{{ devstack_base_dir | default('/opt/stack') }}/berth"
        cmd: |
          set -e
          source /etc/berth/berthrc
          scripts/packages.sh python3-venv
          scripts/python-env.sh
          .cache/venv/bin/pytest tests --devstack devstack-admin -m 'not slow'
