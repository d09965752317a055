"""Preferred labels, lanes and the defence against seeking, through a real Nova."""

import json

from harness.waiting import wait_for


def command(berth, *words):
    done = berth.command(*words, "-f", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_hint_steers_a_boot_until_its_label_is_hidden(cloud, berth):
    plain, fast = cloud.use(2)
    cloud.aggregate("fast", [fast], {"disk": "nvme"})
    shop = cloud.project("shop")
    hint = {"berth:prefer:disk": "nvme"}
    berth.patch("/v1/policy", {"exposure": {"open_metadata": ["disk"]}})
    wait_for("the label", lambda: "disk" in [each["label"] for each in command(berth, "exposure")["labels"]])
    shop.boot(cloud.flavor(vcpus=4, ram_gib=16), on=plain)
    berth.catch_up(cloud)

    server = shop.boot(hints=hint | {"berth:prefer:": ""})
    assert server.host == fast
    assert berth.decisions(server)[0]["preferences"] == [
        {"label": "disk", "values": ["nvme"], "hidden": False}
    ]
    server.delete()
    berth.catch_up(cloud)

    command(berth, "policy", "set", "exposure.hide.disk", "1")
    server = shop.boot(hints=hint)
    assert server.host == plain
    assert berth.decisions(server)[0]["preferences"][0]["hidden"]
    assert shop.boot(on=fast).host == fast


def test_a_copied_request_lands_beside_its_victim_only_in_the_same_lane(cloud, berth):
    hosts = cloud.use(2)
    victim, early, *others = cloud.projects("victim", "early", "a", "b", "c", "d")
    target = victim.boot().host
    copy = early.boot()
    assert copy.host == target
    copy.delete()
    berth.catch_up(cloud)

    command(berth, "policy", "use", "hardened")
    berth.patch("/v1/policy", {"exposure": {"lanes": 1000}})

    def is_sent_away(project):
        question = {"project": project.id, "vcpus": 1, "ram_mib": 1024, "candidates": [h.uuid for h in hosts]}
        return berth.post("/v1/what-if", question)["host"]["uuid"] != target.uuid

    # The key is this database's own, and deals one project in a thousand the victim's lane.
    assert next(filter(is_sent_away, others)).boot().host != target
    assert victim.boot().host == target


def test_discarding_a_vm_is_seen_and_wins_no_other_hardware(cloud, berth):
    # Half of all the cores, as disabled hosts count towards the share.
    better = cloud.hosts[::2]
    cloud.use(2)
    cloud.aggregate("new", better, {"berth:generation": "new"})
    seeking = {"label": "berth:generation", "better": ["new"], "defence": "project"}
    berth.patch("/v1/policy", {"seeking": seeking})
    wait_for("the better hosts", lambda: berth.get("/v1/seekers")["better_hosts"] == len(better))
    seeker = cloud.project("seeker")

    first = seeker.boot()
    due = berth.decisions(first)[0]["hardware"]["class"]
    assert (first.host in better) == (due == "better")
    berth.catch_up(cloud)
    first.delete()
    other = next(host for host in cloud.hosts[:2] if host != first.host)
    cloud.project("filler").boot(on=other)
    berth.catch_up(cloud)

    (record,) = command(berth, "seekers", "--project", seeker.id)["projects"]
    assert (record[due]["discarded"], record["seeking"]) == (1, False)
    assert seeker.boot().host == first.host
