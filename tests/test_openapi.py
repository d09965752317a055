"""Schemathesis makes requests from the OpenAPI document, and checks the replies against it."""

import os
import subprocess
import sys
from pathlib import Path

from harness.berth import Berth
from harness.paths import BERTH_BIN

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
HOST = {"uuid": "00000000-0000-4000-8000-000000000001", "name": "h1", "vcpus": 8, "ram_mib": 32768}


def test_no_generated_request_crashes_berth_or_gets_an_undescribed_reply(tmp_path):
    command = [BERTH_BIN, "serve", "--listen", "127.0.0.1:0", "--state-dir", tmp_path / "state"]
    env = {"PATH": os.environ["PATH"], "RUST_LOG": "off,berth::serve=info"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            listening = next(line for line in process.stderr if "listening on " in line)
            url = listening.split("listening on ")[1].split(";")[0]
            berth = Berth(url, (tmp_path / "state/admin.token").read_text().strip())
            berth.put("/v1/inventory", {"hosts": [HOST], "instances": []})
            run = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
            run += ["--header", f"X-Auth-Token: {berth.token}", "--checks", CHECKS, "--phases", "fuzzing"]
            run += ["--max-examples", "15", "--seed", "1", "--suppress-health-check", "all"]
            # It could revoke the token that it runs with.
            run += ["--exclude-name", "DELETE /v1/tokens/{id}"]
            outcome = subprocess.run(run, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        finally:
            process.terminate()
    assert outcome.returncode == 0, outcome.stdout[-8000:] + outcome.stderr
