"""Keystone's tokens: what each kind of user may call."""

import secrets

import pytest
from keystoneauth1.identity import v3

from harness.api import Api, ApiError
from harness.berth import Berth, alone, enemies
from harness.waiting import wait_for

pytestmark = pytest.mark.lab
# These are posted, and change nothing.
REHEARSALS = ("/v1/what-if", "/v1/policy/dry-run", "/v1/reserve/what-if", "/v1/isolation/preview")


def status(api, method, path, body=None):
    try:
        return api.request(method, path, body).status_code
    except ApiError as error:
        return error.status


@pytest.fixture
def caller(cloud, berth):
    """Berth's API as a new user who has one role, on a project, a domain or the system."""
    keystone = cloud.admin.keystone

    def caller(role, *, project=None, domain=None):
        if not keystone.get("/roles", name=role)["roles"]:
            cloud.after_test(keystone.delete, f"/roles/{keystone.create('role', name=role)['id']}")
        role_id = keystone.get("/roles", name=role)["roles"][0]["id"]
        password = secrets.token_hex(8)
        user = keystone.create("user", name=f"u-{secrets.token_hex(3)}", password=password)["id"]
        cloud.after_test(keystone.delete, f"/users/{user}")
        if project:
            target, scope = f"projects/{project.id}", {"project_id": project.id}
        elif domain:
            target, scope = f"domains/{domain}", {"domain_id": domain}
        else:
            target, scope = "system", {"system_scope": "all"}
        keystone.put(f"/{target}/users/{user}/roles/{role_id}")
        login = Api(v3.Password(keystone.url, user_id=user, password=password, **scope))
        return Berth(berth.url, login.session.get_token())

    return caller


def test_every_route_against_every_kind_of_user(cloud, berth, caller, deployment):
    project = cloud.project("tenant")
    admins = [caller("admin", project=project), caller("admin")]
    readers = [caller("berth_reader", project=project), caller("reader")]
    strangers = [caller(role, project=project) for role in ("member", "reader")]
    strangers.append(caller("admin", domain=cloud.domain("reseller")))

    paths = {path: each for path, each in berth.get("/openapi.json")["paths"].items() if "/v1/" in path}
    assert len(paths) > 20
    for template, methods in paths.items():
        path = template.replace("{id}", project.id).replace("{uuid}", project.id)
        for method in map(str.upper, methods):
            reads = template in REHEARSALS or method == "GET"
            allowed = admins + (readers if reads and template != "/v1/tokens" else [])
            for n, user in enumerate(admins + readers + strangers):
                body = {"rules": []} if template.endswith("/isolation") else {"unknown": 1}
                got = status(user, method, path, body)
                expected = (200, 204, 400, 404, 422) if user in allowed else (403,)
                assert got in expected, (n, method, path)

    assert status(Berth(berth.url, "gAAAAA-not-a-token"), "GET", "/v1/hosts") == 401
    admins[0].patch("/v1/policy", {"search": "BF"})
    assert berth.get("/v1/policy/versions")["versions"][0]["author"].startswith("user:u-")
    logs = "".join(replica.log() for replica in deployment.replicas)
    assert not any(user.token in logs for user in [berth, *admins, *readers, *strangers])
    assert deployment.lab.password not in logs
    changes = [line for line in logs.splitlines() if " changed " in line]
    assert any("caller=user:u-" in line and "call=PATCH /v1/policy" in line for line in changes)
    assert not any("dry-run" in line or "GET" in line for line in changes)


def test_a_project_manages_its_own_rules_up_to_the_allowed_level(cloud, berth, caller):
    own, other = cloud.projects("own", "other")
    member, reader = caller("member", project=own), caller("reader", project=own)
    berth.patch("/v1/policy", {"self_service_level": "host"})
    path = f"/v1/projects/{own.id}/isolation"
    version = member.request("GET", path).headers["ETag"]
    berth.set_rules(own, enemies(other, level="rack"))
    assert member.request("GET", path).headers["ETag"] == version

    reply = member.set_rules(own, alone())

    assert "violations" not in reply
    assert [rule["kind"] for rule in reader.rules(own)] == ["alone"]
    assert sorted(rule["kind"] for rule in berth.rules(own)) == ["alone", "enemies"]
    for user, project, rule in (
        (member, own, alone("rack")),
        (member, other, alone()),
        (reader, own, alone()),
    ):
        assert status(user, "PUT", f"/v1/projects/{project.id}/isolation", {"rules": [rule]}) == 403
    assert status(member, "GET", f"/v1/projects/{other.id}/isolation") == 403
    member.set_rules(own)
    assert [rule["kind"] for rule in berth.rules(own)] == ["enemies"]


@pytest.mark.berth_config(access={"token_cache_s": 0.5})
def test_a_revoked_token_stops_working_when_the_cache_forgets_it(cloud, caller):
    admin = caller("admin")
    assert status(admin, "GET", "/v1/hosts") == 200

    cloud.admin.keystone.request("DELETE", "/auth/tokens", headers={"X-Subject-Token": admin.token})

    wait_for("the token to be refused", lambda: status(admin, "GET", "/v1/hosts") == 401)
