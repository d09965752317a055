"""Berth follows a cloud from the credentials that operators really have."""

import json

import pytest

from harness.api import Api
from harness.waiting import wait_for


@pytest.fixture
def password(lab):
    return json.loads(lab.clouds_yaml.read_text())["clouds"]["berth"]["auth"]


@pytest.fixture
def application_credential(cloud, lab):
    api = Api.of_cloud("berth", lab.clouds_yaml)
    path = f"/users/{api.session.get_user_id()}/application_credentials"
    made = api.keystone.post(path, {"application_credential": {"name": "berth"}})["application_credential"]
    cloud.after_test(api.keystone.delete, f"{path}/{made['id']}")
    return {
        "auth_url": lab.url("keystone").removesuffix("/v3"),
        "application_credential_id": made["id"],
        "application_credential_secret": made["secret"],
    }


def from_environment(auth, auth_type):
    return {f"OS_{name.upper()}": value for name, value in {**auth, "auth_type": auth_type}.items() if value}


@pytest.mark.parametrize(
    ("source", "kind", "auth_type"),
    [
        ("environment", "password", None),
        ("environment", "application_credential", "v3applicationcredential"),
        ("clouds.yaml", "password", "v3password"),
        ("clouds.yaml", "application_credential", "v3applicationcredential"),
    ],
)
def test_logging_in(request, cloud, deployment, tmp_path, source, kind, auth_type):
    auth = request.getfixturevalue(kind)
    if source == "environment":
        berth = deployment.start(login=from_environment(auth, auth_type))
    else:
        path = tmp_path / "clouds.yaml"
        path.write_text(
            "# As Horizon and DevStack write it.\nclouds:\n  production:\n    auth:\n"
            + "".join(f'      {name}: "{value}"\n' for name, value in auth.items())
            + f"    auth_type: {auth_type}\n    region_name: RegionOne\n    identity_api_version: 3\n"
        )
        berth = deployment.start(login={"OS_CLIENT_CONFIG_FILE": path}, cloud={"name": "production"})

    seen = {(host["uuid"], host["name"], host["vcpus"]) for host in berth.get("/v1/hosts")["hosts"]}
    assert seen == {(host.uuid, host.name, 8) for host in cloud.hosts}


def test_a_wrong_password_is_reported_and_never_logged(deployment, password):
    wrong = "not-the-password"

    deployment.start(login=from_environment({**password, "password": wrong}, "password"), ready=False)

    leader = deployment.leader()
    error = wait_for("the error", lambda: leader.api.readiness().get("cloud_error"))
    assert not leader.api.readiness()["ready"]
    assert wrong not in error + leader.log()
