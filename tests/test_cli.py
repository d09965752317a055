"""The command line with Keystone's logins and names, and `berth doctor` on a real cloud."""

import json
import subprocess

import pytest

from harness.berth import alone, enemies
from harness.paths import BERTH_BIN
from harness.waiting import wait_for


@pytest.fixture
def run(lab, berth, tmp_path):
    def run(*arguments, code=0, **variables):
        env = {"BERTH_URL": berth.url, "OS_CLIENT_CONFIG_FILE": lab.clouds_yaml, "HOME": tmp_path}
        done = subprocess.run([BERTH_BIN, *arguments], env=env | variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        assert lab.password not in done.stdout + done.stderr
        return done.stdout

    return run


def test_names_are_looked_up_in_the_cloud(cloud, berth, run):
    cloud.use(2)
    bank, shop = cloud.projects("bank", "shop")

    shown = run("--os-cloud", "admin", "isolation", "add", bank.name, "enemies", f"{shop.name}@Default")

    assert berth.rules(bank) == [{"kind": "enemies", "level": "host", "projects": [shop.id]}]
    assert shop.name in shown
    run("isolation", "add", "domain:Default", "alone", "--os-cloud", "admin")
    assert berth.get("/v1/domains/default/isolation")["rules"]
    run("isolation", "show", "nobody", code=3, OS_CLOUD="admin")
    run("isolation", "show", bank.name, code=2, BERTH_TOKEN=berth.token)
    assert shop.name in run("isolation", "show", bank.name, BERTH_TOKEN=berth.token, OS_CLOUD="admin")

    flavor = cloud.flavor()
    server = bank.boot(flavor)
    cloud.admin.nova.put(f"/servers/{server.id}", {"server": {"name": "web (1)"}})
    assert server.id in run("explain", "web (1)", OS_CLOUD="admin")
    asked = run("what-if", "--project", shop.name, "--flavor", flavor, "-f", "json", OS_CLOUD="admin")
    assert json.loads(asked)["lawful_hosts"] == 1
    told = run("what-if", "--project", shop.id, "--vcpus", "1", "--ram", "1", BERTH_TOKEN=berth.token)
    assert f"rule of project {bank.name} at" in told


def test_what_if_knows_a_new_projects_domain_and_leaves_out_hosts_that_are_down(cloud, berth):
    def hosts_for(project):
        return berth.post("/v1/what-if", {"project": project.id, "vcpus": 1, "ram_mib": 1})["lawful_hosts"]

    hosts = cloud.use(3)
    bank, domain = cloud.project("bank"), cloud.domain("rivals")
    berth.set_rules(bank, enemies(domains=[domain]))
    taken = bank.boot().host
    cloud.force_down(next(host for host in hosts if host != taken))
    berth.catch_up(cloud)

    wait_for("the host to be down", lambda: hosts_for(bank) == 2)
    assert hosts_for(cloud.project("new", domain=domain)) == 1


def test_doctor(cloud, lab, deployment, berth, run, tmp_path):
    def doctor(code=0, **variables):
        files = ("--config", deployment.config_file, "--nova-conf", lab.etc / "nova.conf", shim)
        found = run("doctor", *files, "-f", "json", code=code, BERTH_TOKEN=berth.token, **variables)
        return {check["check"]: check for check in json.loads(found)["checks"]}

    shim = tmp_path / "shim.conf"
    shim.write_text(f"[berth]\ntoken_file = {lab.token_file}\n")
    cloud.use(2)
    project = cloud.project("tenant")
    other = {"name": "other", "shim_version": "1", "enforcement": "enforced", "on_outage": "pass"}
    other |= {
        "filters": ["BerthFilter"],
        "weighers": ["nova_berth.BerthWeigher"],
        "max_placement_results": 99,
    }
    berth.ask(project, [], scheduler=other)
    berth.set_rules(project, alone())
    checks = doctor(**deployment.env)
    assert "runs on controller and has not called" in checks["scheduler calls"]["found"]
    assert "other can break any rule" in checks["outages"]["found"]
    project.boot(cloud.flavor(level=6))

    checks = doctor(**deployment.env)

    for name in ("database", "roles", "microversions", "scheduler calls", "weighers (controller)"):
        assert checks[name]["outcome"] == "ok", checks[name]
    assert checks["filter order (nova.conf)"]["outcome"] == "ok"
    assert "level 6" in checks["levels"]["found"]

    keystone = cloud.admin.keystone
    user = keystone.create("user", name=project.name, password="not-admin", domain_id="default")["id"]
    cloud.after_test(keystone.delete, f"/users/{user}")
    (role,) = keystone.get("/roles", name="member")["roles"]
    keystone.put(f"/projects/{project.id}/users/{user}/roles/{role['id']}")
    login = {"OS_AUTH_URL": lab.url("keystone"), "OS_USERNAME": project.name, "OS_PROJECT_ID": project.id}
    assert doctor(7, **login, OS_PASSWORD="not-admin")["roles"]["outcome"] == "failed"
    assert doctor(7, **login, OS_PASSWORD="wrong")["credentials"]["outcome"] == "failed"
