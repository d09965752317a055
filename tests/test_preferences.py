"""What Nova's weighers did besides spreading. Packing alone would not pass any of these."""

import pytest


def test_soft_affinity_and_soft_anti_affinity(cloud, berth):
    fuller, emptier = cloud.use(2)
    project = cloud.project("tenant")
    together, apart = ({"group": project.server_group(p)} for p in ("soft-affinity", "soft-anti-affinity"))
    project.boot(cloud.flavor(vcpus=4, ram_gib=16), on=fuller, hints=apart)
    project.boot(on=emptier, hints=together)

    assert project.boot(hints=together).host == emptier
    assert project.boot(hints=apart).host == emptier


def test_an_application_hint_keeps_its_vms_together(cloud, berth):
    hosts = cloud.use(2)
    project = cloud.project("tenant")
    flavor = cloud.flavor(vcpus=1, ram_gib=4)
    # In a cloud that is seconds old, a VM that came a second sooner would count as far older.
    berth.patch("/v1/policy", {"weights": {"age": 0}})
    for host in hosts:
        project.boot(flavor, on=host, hints={"berth:application": host.name})

    # Packing has no preference while the hosts are equally full.
    for host in hosts:
        berth.catch_up(cloud)
        server = project.boot(flavor, hints={"berth:application": host.name})
        assert server.host == host
        server.delete()


@pytest.mark.lab
def test_the_newer_hypervisor_is_preferred(cloud, berth):
    older, newer = cloud.use([cloud.hosts[0], cloud.hosts[8]])
    project = cloud.project("tenant")

    servers = [project.boot(), project.boot(on=older)]

    assert servers[0].host == newer
    assert [berth.decisions(server)[0]["hosts"][0]["terms"]["hypervisor"]["value"] for server in servers] == [
        1,
        0,
    ]


@pytest.mark.lab
def test_a_pci_host_is_kept_for_pci_guests(cloud, berth):
    plain, with_pci = cloud.use([cloud.hosts[0], cloud.hosts[9]])
    project = cloud.project("tenant")
    project.boot(on=with_pci)

    assert project.boot().host == plain


@pytest.mark.lab
def test_a_move_prefers_its_own_cell(cloud, berth):
    source, near, far = cloud.use([*cloud.hosts[:2], cloud.hosts[8]])
    project = cloud.project("tenant")
    server = project.boot(on=source)
    project.boot(on=far)
    cloud.use([near, far])

    project.api().nova.post(f"/servers/{server.id}/action", {"resize": {"flavorRef": cloud.flavor(vcpus=2)}})

    assert server.wait("VERIFY_RESIZE").host == near
    verdict = berth.get(f"/v1/decisions/{berth.decisions(server)[0]['id']}", host=far.uuid)["host"]
    assert verdict["verdict"] == "outranked"


@pytest.mark.slow
def test_a_queue_of_builds_turns_boots_away(cloud, berth, lab):
    busy, idle = cloud.use(2)
    project = cloud.project("tenant")
    flavor = cloud.flavor(level=4)
    project.boot(flavor, on=idle)
    lab.set_fault(busy, "spawn", "stall")
    project.start_boot(flavor, on=busy, count=25)
    lab.wait_for_stall(busy, "spawn")

    assert project.boot(flavor).host == idle
