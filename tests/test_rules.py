"""Rules that rest on what Keystone knows: domains, groups, and which ids exist."""

import uuid

import pytest

from harness.api import ApiError
from harness.berth import alone, enemies, friends


def test_a_domains_rule_covers_a_new_project_from_its_first_boot(cloud, berth):
    shared, empty = cloud.use(2)
    bank = cloud.domain("bank")
    berth.put(f"/v1/domains/{bank}/isolation", {"rules": [alone()]})
    outsider = cloud.project("outsider")
    outsider.boot(on=shared)
    berth.wait_for_no_holds()

    branch = cloud.project("branch", domain=bank)

    assert branch.boot().host == empty
    assert cloud.project("desk", parent=branch).boot().host == empty
    berth.catch_up(cloud)
    outsider.boot(on=empty, expect="ERROR")


def test_listing_a_domain_covers_a_new_project_from_its_first_boot(cloud, berth):
    taken, empty = cloud.use(2)
    rivals, owner = cloud.domain("rivals"), cloud.project("owner")
    berth.set_rules(owner, enemies(domains=[rivals]))
    owner.boot(on=taken)

    assert cloud.project("rival", domain=rivals).boot().host == empty


def test_a_groups_rule_lets_in_its_members_and_exempt_projects_only(cloud, berth):
    taken, empty = cloud.use(2)
    first, second, octavia, outsider = cloud.projects("first", "second", "octavia", "outsider")
    path = f"/v1/groups/{first.name}"
    berth.put(path, {"projects": [first.id, second.id]})
    berth.put(f"{path}/isolation", {"rules": [alone()]})
    berth.put("/v1/policy", {"exempt_projects": [octavia.id]})

    for project in (first, second, octavia):
        project.boot(on=taken)

    assert outsider.boot().host == empty
    berth.put(f"{path}/isolation", {"rules": []})
    berth.delete(path)


def test_an_id_that_keystone_does_not_know_is_refused_and_changes_nothing(cloud, berth):
    owner, typo = cloud.project("owner"), uuid.uuid4().hex
    berth.set_rules(owner, alone())
    before = berth.rules(owner)

    for path, body in [
        (f"/v1/projects/{typo}/isolation", {"rules": [alone()]}),
        (f"/v1/domains/{typo}/isolation", {"rules": [alone()]}),
        (f"/v1/projects/{owner.id}/isolation", {"rules": [{**enemies(), "projects": [typo]}]}),
        (f"/v1/projects/{owner.id}/isolation", {"rules": [friends(domains=[typo])]}),
        ("/v1/groups/typos", {"projects": [owner.id, typo]}),
        ("/v1/policy", {"exempt_projects": [typo]}),
    ]:
        with pytest.raises(ApiError) as refusal:
            berth.put(path, body)
        assert refusal.value.status in (400, 404, 422), refusal.value
        assert typo in refusal.value.response.json()["error"]["message"]

    assert berth.rules(owner) == before


def test_an_id_in_upper_case_with_dashes_is_the_same_project(cloud, berth):
    taken, empty = cloud.use(2)
    owner, rival = cloud.projects("owner", "rival")
    owner_id, rival_id = (str(uuid.UUID(project.id)).upper() for project in (owner, rival))
    berth.put(f"/v1/projects/{owner_id}/isolation", {"rules": [{**enemies(), "projects": [rival_id]}]})
    owner.boot(on=taken)

    assert rival.boot().host == empty


def test_a_sub_project_is_a_stranger_to_its_parents_rule(cloud, berth):
    taken, empty = cloud.use(2)
    parent = cloud.project("parent")
    berth.set_rules(parent, alone())
    parent.boot(on=taken)

    assert cloud.project("child", parent=parent).boot().host == empty


def test_a_deleted_projects_rule_still_guards_the_vms_that_it_left(cloud, berth):
    taken, empty = cloud.use(2)
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone())
    owner.boot(on=taken)
    cloud.admin.keystone.delete(f"/projects/{owner.id}")
    berth.catch_up(cloud)

    assert other.boot().host == empty
    berth.set_rules(owner)
    other.boot(on=taken)
