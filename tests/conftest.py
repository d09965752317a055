"""The cloud tests' fixtures: the lab by default, or a DevStack that already runs Berth with --devstack."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness.api import Api
from harness.berth import Berth
from harness.cloud import Cloud
from harness.deployment import Deployment
from harness.lab import Lab
from harness.scratch import Scratch


def pytest_addoption(parser):
    parser.addoption(
        "--devstack",
        metavar="CLOUD",
        help="an admin entry of clouds.yaml to test, with BERTH_URL and BERTH_TOKEN_FILE set",
    )
    parser.addoption("--ask-first", action="store_true", help="set the lab's [berth] ask_first")


def pytest_configure():
    # A CI time limit then tears the lab down, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "lab" in item.fixturenames or item.get_closest_marker("berth_config"):
            item.add_marker("lab")
    if config.getoption("--devstack"):
        kept = [item for item in items if "cloud" in item.fixturenames and not item.get_closest_marker("lab")]
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


@pytest.fixture
def scratch():
    """A folder outside the checkout, with processes and ports of its own."""
    with Scratch.open() as scratch:
        yield scratch


@pytest.fixture(scope="session")
def _lab(request):
    """None on a DevStack."""
    if request.config.getoption("--devstack"):
        yield None
        return
    Lab.ask_first = request.config.getoption("--ask-first")
    kept = Lab.kept()
    lab = kept or Lab.start()
    try:
        yield lab
        if request.session.testsfailed:
            reporter = request.config.pluginmanager.get_plugin("terminalreporter")
            saved = lab.save_logs()
            request.config.add_cleanup(lambda: reporter.write_line(f"The lab's logs are in {saved}"))
    finally:
        if not kept:
            lab.stop()


@pytest.fixture(scope="session")
def _cloud(request, _lab):
    admin = (
        Api.of_cloud("admin", _lab.clouds_yaml)
        if _lab
        else Api.of_cloud(request.config.getoption("--devstack"))
    )
    with contextlib.closing(Cloud(admin)) as cloud:
        yield cloud


@pytest.fixture(scope="session")
def _deployment(_lab):
    with contextlib.closing(Deployment(_lab)) as deployment:
        yield deployment


@pytest.fixture
def cloud(_cloud, _lab):
    """A cloud with no servers, and a shim that enforces. Call `cloud.use` first, to choose the hosts."""
    if _lab:
        _lab.configure_shim()
    yield _cloud
    if _lab:
        _lab.clear_faults()
    _cloud.reset()
    if _lab:
        _cloud.drop_allocations()
        _lab.forget_failures()


@pytest.fixture
def lab(_lab, cloud):
    """Control of OpenStack's processes."""
    return _lab


@pytest.fixture
def deployment(_deployment, lab):
    """Control of Berth's replicas, their Postgres and their view of the cloud."""
    yield _deployment
    _deployment.stop()


@pytest.fixture
def berth(request, _lab, cloud):
    """The API of a ready Berth with the default policy. In the lab, its database is new."""
    if _lab:
        deployment = request.getfixturevalue("_deployment")
        marker = request.node.get_closest_marker("berth_config")
        berth = deployment.start(**(marker.kwargs if marker else {}))
        # Asked first, Berth goes by its own last read of which hosts are enabled.
        cloud.at_next_use = [berth.wait_for_enabled] if Lab.ask_first and not marker else []
        yield berth
        cloud.at_next_use = []
        deployment.stop()
    else:
        berth = Berth(os.environ["BERTH_URL"], Path(os.environ["BERTH_TOKEN_FILE"]).read_text().strip())
        found = berth.get("/v1/policy")
        berth.put("/v1/policy", {})
        berth.catch_up(cloud)
        yield berth
        berth.put("/v1/policy", found)
