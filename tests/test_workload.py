"""A generated workload runs on the cloud through its script, and `berth export` reads it back."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

from harness.paths import BERTH_BIN
from harness.tenants import Server
from harness.waiting import wait_for

# Small enough for the lab's hosts, and lively enough for a VM to come and one to go in a day.
MODEL = {
    "flavors": [
        {"vcpus": 1, "ram_mib": 1024, "share": 1},
        {"vcpus": 2, "ram_mib": 3072, "cpu_level": 3, "share": 1},
    ],
    "profiles": [{"name": "all", "share": 1, "arrivals_per_day": 0.5, "departures_per_day": 0.5}],
}


def run(lab, *command):
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "HOME": lab.home,
        "OS_CLOUD": "admin",
        "OS_CLIENT_CONFIG_FILE": lab.clouds_yaml,
    }
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)


def output(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows(trace):
    return list(csv.DictReader(io.StringIO(trace)))


def sizes(vms):
    return [(vm["vcpus"], vm["ram_mib"], vm["cpu_level"]) for vm in vms]


def story(vms):
    """Arrivals and departures in order of time, with each VM known by its place in the trace."""
    events = [
        (int(vm[when]), number, when == "end_s")
        for number, vm in enumerate(vms)
        for when in ("start_s", "end_s")
        if vm[when]
    ]
    return [(number, leaves) for _, number, leaves in sorted(events)]


def test_a_script_replays_a_workload_and_export_reads_it_back(cloud, lab, berth, tmp_path):
    cloud.use(2)
    model, trace, script = (tmp_path / name for name in ("model.json", "trace.csv", "replay.sh"))
    model.write_text(json.dumps(MODEL))
    options = ("--vms", "2", "--days", "1", "--seed", "1", "--out", trace, "--script", script)
    output(run(lab, BERTH_BIN, "workload", "generate", model, *options))
    planned = rows(trace.read_text())
    assert story(planned) == [(0, False), (1, False), (0, True), (2, False)]
    made = cloud.admin.nova.create(
        "server", name="berth-mine", flavorRef=cloud.flavor(), imageRef=cloud.image(), networks="none"
    )
    bystander = Server(cloud, None, made["id"], None)
    cloud.servers.append(bystander)
    bystander.wait()
    flavors = cloud.admin.nova.get("/flavors", is_public="none")
    before = {vm["vm"] for vm in rows(output(run(lab, BERTH_BIN, "export")))}

    output(run(lab, "bash", script, "--image", cloud.image(), "--speed", "1000000", "--wait"))

    replayed = [vm for vm in rows(output(run(lab, BERTH_BIN, "export"))) if vm["vm"] not in before]
    assert sizes(replayed) == sizes(planned)
    assert story(replayed)[:4] == story(planned)
    assert all(vm["end_s"] for vm in replayed), "the script deletes what is left when it ends"
    assert bystander.refresh().status == "ACTIVE"
    assert cloud.admin.nova.get("/flavors", is_public="none") == flavors


def test_export_tells_who_held_a_host_and_who_left(cloud, lab, berth, tmp_path):
    cloud.use(1)
    project = cloud.project("tenant")
    running, deleted, soft_deleted, shelved = cloud.wait(project.start_boot(count=4))
    project.boot(cloud.flavor(ram_gib=64), expect="ERROR")
    deleted.delete()
    project.api().nova.delete(f"/servers/{soft_deleted.id}")
    shelved.act("shelve")
    for server, status in ((soft_deleted, "SOFT_DELETED"), (shelved, "SHELVED_OFFLOADED")):
        wait_for(status, lambda server=server, status=status: server.refresh().status == status)
    config, trace = tmp_path / "berth.toml", tmp_path / "history.csv"
    config.write_text("[cloud]\npage_size = 3\n")

    output(run(lab, BERTH_BIN, "export", "--config", config, "--out", trace))

    saved = trace.read_text()
    has_left = {vm["vm"]: bool(vm["end_s"]) for vm in rows(saved) if vm["project"] == project.id}
    assert has_left == {running.id: False, deleted.id: True, soft_deleted.id: False, shelved.id: True}
    assert json.loads(output(run(lab, BERTH_BIN, "workload", "analyze", trace, "--json")))["flavors"]

    with lab.cell_down("cell2"):
        refused = run(lab, BERTH_BIN, "export", "--out", trace)
    assert refused.returncode == 1
    assert "a cell is down" in refused.stderr
    assert trace.read_text() == saved
