"""A headless Chromium to look at the dashboard with."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

# Without these Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "there is no chromium on the PATH: run `make packages`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
