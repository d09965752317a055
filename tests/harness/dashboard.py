"""A Berth that follows no cloud, and a headless Chromium to look at it with."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness.berth import Berth
from harness.paths import BERTH_BIN
from harness.processes import Processes, free_ports, listens

# Without these Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def lone_berth():
    with tempfile.TemporaryDirectory(prefix="berth-") as folder, free_ports(["berth"]) as ports:
        home, port = Path(folder), ports["berth"]
        # Under root, the private Postgres runs as another user.
        home.chmod(0o755)
        processes, token = Processes(home, home), home / "state/admin.token"
        (home / "berth.toml").touch()
        options = ("--listen", f"127.0.0.1:{port}", "--state-dir", token.parent, "--config", "berth.toml")
        server = processes.start("berth", BERTH_BIN, "serve", *options)
        try:
            processes.wait_until("berth", lambda: listens(port) and token.exists())
            berth = Berth(f"http://127.0.0.1:{port}", token.read_text().strip())
            berth.wait_ready()
            yield berth
        finally:
            server.terminate()
            server.wait(timeout=120)


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "there is no chromium on the PATH: run `make packages`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
