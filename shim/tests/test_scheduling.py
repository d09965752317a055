"""What Nova does with Berth's answers, round by round and in each mode."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from nova import exception

from nova_berth import BerthFilter
from nova_berth.conf import CONF
from scheduling import make_group, make_hosts, make_spec, uuids


def script(berth, *shortlists):
    answers = iter(shortlists)
    berth.shortlist = lambda question: uuids(next(answers))


def test_berths_order_outvotes_every_stock_weigher(scheduler, berth):
    hosts = make_hosts(1000)
    hosts[0].failed_builds = 3
    berth.shortlist = lambda question: sorted(question["candidates"])

    assert scheduler.place(hosts) == [uuids(hosts[:3])]


def test_only_offered_hosts_on_the_shortlist_survive(scheduler, berth):
    a, b, c, stranger = make_hosts(4)
    script(berth, [stranger, b])

    assert scheduler.place([a, b, c]) == [[b.uuid]]


def test_a_refusal_tells_the_tenant_only_novas_usual_words(scheduler, berth):
    script(berth, [])

    with pytest.raises(exception.NoValidHost) as refusal:
        scheduler.place(make_hosts(2))

    assert str(refusal.value) == "No valid host was found. There are not enough hosts available."


def test_a_multi_create_counts_down_and_offers_unused_hosts_again(scheduler, berth):
    a, b, c, d = hosts = make_hosts(4)
    instances = [str(uuid.uuid4()) for _ in range(3)]
    script(berth, [a], [a, b], [c], [d, b])

    placed = scheduler.place(hosts, make_spec(num_instances=3), instances=instances)

    assert placed == [uuids([host, d, b]) for host in (a, a, c)]
    assert [(q["instance"], q["count"], q.get("placed"), q["candidates"]) for q in berth.questions] == [
        (instances[0], 3, None, uuids(hosts)),
        (instances[1], 2, {a.uuid: 1}, uuids(hosts)),
        (instances[2], 1, {a.uuid: 2}, uuids(hosts)),
        (instances[2], 0, {a.uuid: 2, c.uuid: 1}, uuids([b, c, d])),
    ]
    assert {question["request"] for question in berth.questions} == {scheduler.request_id}


def test_a_host_that_another_filter_removed_is_not_offered_again(scheduler, berth):
    a, b, c = hosts = make_hosts(3)
    instances = [str(uuid.uuid4()) for _ in range(2)]
    spec = make_spec(num_instances=2, instance_group=make_group("anti-affinity", instances))
    script(berth, [a, b], [c])

    scheduler.place(hosts, spec, instances=instances, alternates=False)

    assert berth.questions[1]["candidates"] == uuids([b, c])


def test_hard_affinity_offers_only_the_groups_host(scheduler, berth):
    hosts = make_hosts(3)

    placed = scheduler.place(hosts, make_spec(num_instances=2, instance_group=make_group("affinity")))

    assert placed == [[hosts[0].uuid]] * 2
    assert berth.questions[1]["candidates"] == [hosts[0].uuid]


@pytest.mark.parametrize("second_answer", [(200, '{"id": "d", "hosts": [], "rejected": {}}'), (503, "{}")])
def test_failing_in_a_later_round_frees_the_earlier_claims(scheduler, berth, configure, second_answer):
    configure(deadline=2)

    def once(question):
        berth.answer(*second_answer)
        return question["candidates"]

    berth.shortlist = once

    with pytest.raises(exception.NoValidHost):
        scheduler.place(make_hosts(2), make_spec(num_instances=2))

    assert len(berth.questions) >= 2
    assert not scheduler.claims


def test_a_rebuild_makes_no_call(scheduler, berth):
    hosts = make_hosts(1)

    assert scheduler.place(hosts, make_spec(scheduler_hints={"_nova_check_type": ["rebuild"]})) == [
        uuids(hosts)
    ]
    assert not berth.questions


def test_bare_metal_makes_no_call_but_a_vm_with_its_flavor_does(scheduler, berth):
    specs = {"resources:VCPU": "0", "resources:MEMORY_MB": "0", "resources:CUSTOM_GOLD": "1"}
    nodes = make_hosts(2)
    for node in nodes:
        node.hypervisor_type = "ironic"

    assert scheduler.place(nodes, make_spec(specs)) == [uuids(nodes[::-1])]
    assert not berth.questions
    scheduler.place(make_hosts(2), make_spec(specs))
    assert len(berth.questions) == 1


@pytest.mark.parametrize(("mode", "calls"), [("shadow", 1), ("off", 0)])
def test_stock_weighers_govern_unless_berth_is_enforcing(scheduler, berth, configure, mode, calls):
    configure(mode=mode)
    hosts = make_hosts(3)
    script(berth, hosts[:1])

    assert scheduler.place(hosts) == [uuids(hosts[::-1])]
    assert [q["shim"] for q in berth.questions] == [{"mode": "shadow", "on_outage": "refuse"}] * calls


@pytest.mark.parametrize("options", [{"mode": "shadow"}, {"on_outage": "pass"}])
def test_an_outage_that_is_passed_costs_a_multi_create_one_call(scheduler, berth, configure, options):
    configure(**options)
    hosts = make_hosts(3)
    berth.answer(503)

    placed = scheduler.place(hosts, make_spec(num_instances=3))

    assert [each[0] for each in placed] == uuids(hosts[::-1])
    assert len(berth.questions) == 1


def test_passing_an_outage_in_a_later_round_gives_back_the_whole_list(scheduler, berth, configure):
    configure(on_outage="pass")
    hosts = make_hosts(3)
    berth.shortlist = lambda question: berth.answer(503) or [hosts[0].uuid]

    placed = scheduler.place(hosts, make_spec(num_instances=2))

    assert [each[0] for each in placed] == uuids([hosts[0], hosts[-1]])


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_request_that_berth_calls_invalid_is_never_passed(scheduler, berth, configure, status):
    configure(on_outage="pass")
    berth.answer(status)

    with pytest.raises(exception.NoValidHost):
        scheduler.place(make_hosts(2))

    assert len(berth.questions) == 1


def test_the_mode_follows_a_reloaded_file(scheduler, tmp_path):
    path = tmp_path / "nova.conf"
    path.write_text("[berth]\nmode = enforce\n")
    CONF(["--config-file", str(path)])
    try:
        with pytest.raises(exception.NoValidHost):
            scheduler.place(make_hosts(1))
        path.write_text("[berth]\nmode = off\n")
        CONF.mutate_config_files()
        assert scheduler.place(make_hosts(1))
    finally:
        CONF([], default_config_files=[])


def test_the_scheduler_does_not_start_with_a_filter_after_berths(configure):
    configure("filter_scheduler", enabled_filters=["BerthFilter", "ComputeFilter"])

    with pytest.raises(ValueError, match="Put BerthFilter last"):
        BerthFilter()


def test_concurrent_requests_overlap_and_keep_their_own_answers(scheduler, berth):
    all_asking = threading.Barrier(8, timeout=60)

    def shortlist(question):
        all_asking.wait()
        return sorted(question["candidates"])[int(question["project"]) :]

    berth.shortlist = shortlist

    with ThreadPoolExecutor(8) as pool:
        placed = list(
            pool.map(lambda n: scheduler.place(make_hosts(10), make_spec(project_id=str(n))), range(8))
        )

    assert placed == [[uuids(make_hosts(10)[n : n + 3])] for n in range(8)]
    assert len({question["request"] for question in berth.questions}) == 8
