"""Nova's own scheduling loop around the shim, and scripted replicas on loopback.

OS_NOVA_DISABLE_EVENTLET_PATCHING=false runs all of it under eventlet.
"""

import os

os.environ.setdefault("OS_NOVA_DISABLE_EVENTLET_PATCHING", "true")

from nova import monkey_patch

monkey_patch.patch()

import contextlib

import pytest
from nova import config, objects

objects.register_all()
config.parse_args(["nova-scheduler"], default_config_files=[], configure_db=False, init_rpc=False)

from nova_berth import client
from nova_berth.conf import CONF
from replicas import Replica
from scheduling import Scheduler


def pytest_report_header():
    return f"concurrency: {'eventlet' if monkey_patch.is_patched() else 'native threads'}"


@pytest.fixture
def configure():
    """Set options of a section, [berth] by default, for one test."""
    with contextlib.ExitStack() as stack:

        def configure(section="berth", **options):
            for name, value in options.items():
                CONF.set_override(name, value, section)
                stack.callback(CONF.clear_override, name, section)

        yield configure


@pytest.fixture
def start_replica(configure):
    """Start one more replica, and add it to [berth] urls."""
    client.shared.cache_clear()
    urls = []
    with contextlib.ExitStack() as stack:

        def start(**options):
            replica = stack.enter_context(contextlib.closing(Replica(**options)))
            urls.append(replica.url)
            configure(urls=urls, token="secret")
            return replica

        yield start


@pytest.fixture
def berth(start_replica):
    return start_replica()


@pytest.fixture
def scheduler(configure, monkeypatch):
    configure(
        "filter_scheduler",
        available_filters=["nova.scheduler.filters.all_filters", "nova_berth.BerthFilter"],
        enabled_filters=["ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", "BerthFilter"],
        weight_classes=["nova.scheduler.weights.all_weighers", "nova_berth.BerthWeigher"],
        track_instance_changes=False,
    )
    return Scheduler(monkeypatch)
