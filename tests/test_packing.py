"""Berth packs where stock Nova spreads, and keeps an exact account of CPU levels."""

from collections import Counter


def test_boots_in_turn_fill_one_hosts_cores_before_opening_a_second(cloud, berth):
    cloud.use(3)
    project = cloud.project("tenant")

    hosts = [project.boot(cloud.flavor(vcpus=2, ram_gib=2)).host for _ in range(5)]

    assert hosts[:4] == [hosts[0]] * 4
    assert hosts[4] != hosts[0]


def test_a_multi_create_packs_too(cloud, berth):
    cloud.use(3)

    servers = cloud.wait(cloud.project("tenant").start_boot(cloud.flavor(vcpus=4, ram_gib=4), count=3))

    assert sorted(Counter(server.host for server in servers).values()) == [1, 2]
    berth.catch_up(cloud)


def test_a_template_is_charged_by_vcpu_once_its_vm_has_settled(cloud, berth):
    (host,) = cloud.use(1)

    cloud.project("tenant").boot(cloud.flavor(vcpus=4, specs={"berth:cpu_template": "1,6"}))
    berth.catch_up(cloud)

    shown = berth.get(f"/v1/hosts/{host.uuid}")
    assert shown["pools"][0] == {"cpu_level": 1, "vcpus": 1}
    assert shown["residents"][0]["cpu_template"] == "1,6"


def test_cpu_levels_share_a_host_and_stop_exactly_at_its_cores(cloud, berth):
    (host,) = cloud.use(1)
    project = cloud.project("tenant")

    # 4 cores at 1:1, and 12 vCPUs on the other 4 at 3:1.
    project.boot(cloud.flavor(vcpus=4, level=1))
    cloud.wait(project.start_boot(cloud.flavor(vcpus=4, level=3), count=3))
    berth.catch_up(cloud)

    for level in (1, 3):
        refused = project.boot(cloud.flavor(vcpus=1, level=level), expect="ERROR")
        assert [(why["reason"], why["hosts"]) for why in berth.why_refused(refused)] == [("cpu", [host.uuid])]


def test_a_memory_heavy_vm_goes_to_the_cpu_heavy_host(cloud, berth):
    memory_heavy, cpu_heavy = cloud.use(2)
    project = cloud.project("tenant")
    # The memory-heavy host is the fuller, so best fit alone would choose it.
    project.boot(cloud.flavor(vcpus=2, ram_gib=16, level=1), on=memory_heavy)
    project.boot(cloud.flavor(vcpus=4, ram_gib=2, level=1), on=cpu_heavy)

    assert project.boot(cloud.flavor(vcpus=1, ram_gib=8, level=1)).host == cpu_heavy
