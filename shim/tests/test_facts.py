"""What the shim tells Berth about each kind of request."""

import uuid

import pytest
from nova import objects
from nova.pci import stats
from nova.virt import hardware

from scheduling import CELL, PROJECT, make_group, make_hosts, make_spec, uuids

OTHER_CELL = str(uuid.uuid4())
INSTANCE = str(uuid.uuid4())


@pytest.fixture
def asked(scheduler, berth):
    def asked(spec=None, hosts=None, **options):
        scheduler.place(hosts or make_hosts(2), spec, instances=[INSTANCE], **options)
        (question,) = berth.questions
        return question

    return asked


def in_cell(**fields):
    cell = objects.CellMapping(
        uuid=CELL, database_connection="mysql://nova:hunter2@db", transport_url="rabbit://"
    )
    return objects.Destination(cell=cell, **fields)


def test_a_plain_boot(asked, scheduler):
    question = asked(make_spec({"berth:cpu_level": "3"}, scheduler_hints={"berth:application": ["shop"]}))

    assert 0 < question.pop("wait_ms") <= 8000
    report = question.pop("scheduler")
    assert (report["enforcement"], report["filters"][-1]) == ("enforced", "BerthFilter")
    assert question == {
        "request": scheduler.request_id,
        "instance": INSTANCE,
        "project": PROJECT,
        "vcpus": 2,
        "ram_mib": 4096,
        "count": 1,
        "extra_specs": {"berth:cpu_level": "3"},
        "resources": {"DISK_GB": 26},
        "operation": "boot",
        "spares": 2,
        "one_per_host": False,
        "huge_pages": False,
        "pci": False,
        "application": "shop",
        "candidates": uuids(make_hosts(2)),
        "cell": CELL,
        "facts": {},
        "candidate_limit": 1000,
        "shim": {"mode": "enforce", "on_outage": "refuse"},
    }


def test_preferred_labels_are_carried_whatever_a_tenant_types(asked):
    hints = {"berth:prefer:gpu": ["a100", "h100"], "berth:prefer:\ud800": ["\udfff"], "other": ["x"]}

    assert asked(make_spec(scheduler_hints=hints))["prefer"] == {"gpu": ["a100", "h100"], "?": ["?"]}


@pytest.mark.parametrize(
    ("specs", "fields", "resources"),
    [
        ({}, {"is_bfv": True}, {"DISK_GB": 6}),
        ({"resources:DISK_GB": "0", "resources:CUSTOM_LICENCE": "2"}, {}, {"CUSTOM_LICENCE": 2}),
        ({"resources1:VGPU": "1", "resources2:VGPU": "1"}, {}, {"DISK_GB": 26, "VGPU": 2}),
        ({"hw:cpu_policy": "dedicated"}, {}, {"DISK_GB": 26, "PCPU": 2}),
        ({"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"}, {}, {"DISK_GB": 26, "PCPU": 1}),
    ],
)
def test_resources_are_what_placement_is_asked_for(asked, specs, fields, resources):
    assert asked(make_spec(specs, **fields))["resources"] == resources


@pytest.mark.parametrize(
    ("specs", "huge"),
    [
        ({"hw:numa_nodes": "2"}, False),
        ({"hw:mem_page_size": "small"}, False),
        ({"hw:mem_page_size": "any"}, False),
        ({"hw:mem_page_size": "4"}, False),
        ({"hw:mem_page_size": "large"}, True),
        ({"hw:mem_page_size": "2MB"}, True),
    ],
)
def test_numa_guests(asked, specs, huge):
    spec = make_spec(specs)
    spec.numa_topology = hardware.numa_get_constraints(spec.flavor, spec.image)

    question = asked(spec)

    assert (question["one_per_host"], question["huge_pages"]) == (True, huge)


@pytest.mark.parametrize("devices", [0, 1])
def test_pci_guests(asked, devices):
    requests = objects.InstancePCIRequests(requests=[objects.InstancePCIRequest(count=1)] * devices)

    question = asked(make_spec(pci_requests=requests))

    assert question["pci"] == question["one_per_host"] == bool(devices)


@pytest.mark.parametrize(("elsewhere", "one_per_host"), [({"VGPU": 1}, True), ({"DISK_GB": 26}, False)])
def test_nested_providers_are_one_per_host_and_shared_disk_is_not(asked, elsewhere, one_per_host):
    spec = make_spec({"resources:VGPU": "1"})

    assert asked(spec, elsewhere=elsewhere)["one_per_host"] == one_per_host


@pytest.mark.parametrize(
    ("policy", "rules", "extra"),
    [
        ("soft-affinity", {}, {}),
        ("anti-affinity", {}, {"max_per_host": 1}),
        ("anti-affinity", {"max_server_per_host": 3}, {"max_per_host": 3}),
    ],
)
def test_server_groups(asked, policy, rules, extra):
    group = make_group(policy, [INSTANCE], **rules)

    question = asked(make_spec(instance_group=group))

    assert question["group"] == {"id": group.uuid, "policy": policy, "members": [INSTANCE], **extra}


def test_a_live_migration_counts_one_needs_no_spares_and_carries_no_cell_urls(asked):
    question = asked(make_spec(num_instances=5, requested_destination=in_cell()), alternates=False)

    assert [question[name] for name in ("operation", "count", "spares", "source_cell")] == [
        "move",
        1,
        0,
        CELL,
    ]
    assert "hunter2" not in str(question)


@pytest.mark.parametrize(
    "destination",
    [in_cell(), objects.Destination(cell=None, host="host0", node="node0", allow_cross_cell_move=True)],
)
def test_a_resize_is_a_move_with_spares(asked, configure, destination):
    configure("scheduler", max_attempts=5)
    spec = make_spec(num_instances=5, requested_destination=destination)
    spec.flavor = spec.flavor.obj_clone()

    question = asked(spec)

    assert [question[name] for name in ("operation", "count", "spares")] == ["move", 1, 4]


def test_a_boot_on_a_named_host_is_a_boot(asked):
    spec = make_spec(requested_destination=objects.Destination(host="host1", node="node1"))

    assert asked(spec)["operation"] == "boot"


def test_host_facts_are_sparse(asked):
    plain, failing, busy, with_pci, far, unreported = hosts = make_hosts(6)
    failing.failed_builds, busy.num_io_ops, far.cell_uuid, unreported.uuid = 2, 3, OTHER_CELL, None
    pool = objects.PciDevicePool(vendor_id="8086", product_id="1520", numa_node=0, tags={}, count=4)
    with_pci.pci_stats = stats.PciDeviceStats(None, [pool])
    plain.pci_stats = stats.PciDeviceStats(None, [])

    question = asked(hosts=hosts)

    assert question["candidates"] == uuids(hosts[:-1])
    assert question["facts"] == {
        failing.uuid: {"failed_builds": 2},
        busy.uuid: {"builds": 3},
        with_pci.uuid: {"pci_devices": 4},
        far.uuid: {"cell": OTHER_CELL},
    }
