"""The configuration files of the lab's OpenStack services."""

import base64
import json
import os
import sys
from pathlib import Path

PREFIX = Path(sys.prefix)
WSGI_APPS = {
    "keystone": "keystone.wsgi.api:application",
    "placement": "placement.wsgi.api:application",
    "glance": "glance.wsgi.api:application",
    "nova": "nova.wsgi.osapi_compute:application",
    "neutron": "neutron:application",
}


def write_ini(path, sections):
    """A list becomes a repeated option."""
    lines = []
    for section, options in sections.items():
        lines.append(f"[{section}]")
        for name, value in options.items():
            lines += [f"{name} = {item}" for item in (value if isinstance(value, list) else [value])]
    path.write_text("\n".join(lines) + "\n")


def write_all(lab, nova_conf):
    write_ini(lab.etc / "keystone.conf", _keystone(lab))
    write_ini(lab.etc / "placement.conf", _placement(lab))
    write_ini(lab.etc / "glance-api.conf", _glance(lab))
    nova = _nova(lab)
    for section, options in nova_conf.items():
        nova.setdefault(section, {}).update(options)
    write_ini(lab.etc / "nova.conf", nova)
    (lab.etc / "api-paste.ini").symlink_to(PREFIX / "etc/nova/api-paste.ini")
    # A tenant's resize may leave its cell, and an administrator's may not.
    (lab.etc / "nova-policy.yaml").write_text('"compute:servers:resize:cross_cell": "not role:admin"\n')
    for cell in lab.cells:
        write_ini(
            lab.etc / f"{cell}.conf",
            {"DEFAULT": {"transport_url": lab.bus_url(cell)}, "database": {"connection": lab.db_url(cell)}},
        )
    _write_rabbitmq(lab)
    _write_clouds(lab)
    for name, app in WSGI_APPS.items():
        _write_gunicorn(lab, name, app)


def _login(lab, user, project):
    return {
        "auth_url": lab.url("keystone"),
        "username": user,
        "password": lab.password,
        "project_name": project,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def _service_login(lab):
    return {"auth_type": "password", **_login(lab, "services", "service")}


def _token_checks(lab):
    return {
        **_service_login(lab),
        "www_authenticate_uri": lab.url("keystone"),
        "interface": "public",
        "service_token_roles_required": True,
        # Short, so that a revoked token is soon refused.
        "token_cache_time": 10,
    }


def _keystone(lab):
    keys = lab.home / "keys"
    keys.mkdir(mode=0o700)
    for name in "01":
        (keys / name).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    return {
        "database": {"connection": lab.db_url("keystone")},
        "api": {"response_validation": "ignore"},
        "identity": {"password_hash_rounds": 4},
        "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        **{
            section: {"key_repository": keys}
            for section in ("fernet_tokens", "fernet_receipts", "credential")
        },
    }


def _placement(lab):
    return {
        "keystone_authtoken": _token_checks(lab),
        "placement_database": {"connection": lab.db_url("placement"), "sync_on_startup": True},
    }


def _glance(lab):
    stores = ("file", "os_glance_staging_store", "os_glance_tasks_store")
    return {
        "DEFAULT": {"enabled_backends": "file:file"},
        "database": {"connection": lab.db_url("glance")},
        "glance_store": {"default_backend": "file"},
        **{store: {"filesystem_store_datadir": lab.home / "images" / store} for store in stores},
        "keystone_authtoken": _token_checks(lab),
        "paste_deploy": {"flavor": "keystone", "config_file": PREFIX / "etc/glance/glance-api-paste.ini"},
    }


def _nova(lab):
    # The catalog's internal endpoints are the proxies that only Berth goes through.
    direct = {"valid_interfaces": "public"}
    (lab.home / "nova-state/instances").mkdir(parents=True)
    return {
        "DEFAULT": {
            "host": "controller",
            "my_ip": "127.0.0.1",
            "state_path": lab.home / "nova-state",
            "transport_url": lab.bus_url(lab.cells[0]),
            "compute_driver": "fake.LabDriver",
            "allow_resize_to_same_host": True,
            "reclaim_instance_interval": 86400,
            "reserved_host_memory_mb": 0,
            # A cell's fake hosts share one process, and so one pool of builds.
            "max_concurrent_builds": 30,
            "max_concurrent_snapshots": 30,
            "max_concurrent_live_migrations": 5,
            "manager_shutdown_timeout": 0,
            # An idle lab uses next to no CPU, and a starved one does not time out.
            "periodic_enable": False,
            "report_interval": 600,
            "service_down_time": 86400,
            "rpc_response_timeout": 600,
        },
        "api": {"response_validation": "ignore"},
        "api_database": {"connection": lab.db_url("nova_api")},
        "database": {"connection": lab.db_url("cell0")},
        "oslo_policy": {"policy_file": lab.etc / "nova-policy.yaml"},
        "oslo_concurrency": {"lock_path": lab.home / "nova-state"},
        "oslo_messaging_rabbit": {"heartbeat_timeout_threshold": 0},
        "oslo_messaging_notifications": {"driver": "noop"},
        "keystone_authtoken": _token_checks(lab),
        "placement": {**_service_login(lab), **direct},
        "neutron": {**_service_login(lab), **direct},
        "glance": direct,
        "keystone": direct,
        "conductor": {"workers": 2},
        "scheduler": {"workers": 2},
        "pci": {"device_spec": json.dumps({"vendor_id": "8086", "product_id": "1520"})},
        "vnc": {"enabled": False},
        "quota": {"driver": "nova.quota.NoopQuotaDriver"},
        "filter_scheduler": {
            "available_filters": ["nova.scheduler.filters.all_filters", "nova_berth.BerthFilter"],
            "enabled_filters": "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,"
            "ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,BerthFilter",
            "weight_classes": "nova.scheduler.weights.all_weighers,nova_berth.BerthWeigher",
            # The second cell's hosts cannot reach the scheduler's message bus.
            "track_instance_changes": False,
        },
    }


def _write_rabbitmq(lab):
    everything = {"configure": ".*", "read": ".*", "write": ".*"}
    definitions = {
        "users": [{"name": "nova", "password": lab.password, "tags": ""}],
        "vhosts": [{"name": cell} for cell in lab.cells],
        "permissions": [{"user": "nova", "vhost": cell, **everything} for cell in lab.cells],
    }
    (lab.etc / "rabbitmq.json").write_text(json.dumps(definitions))
    (lab.etc / "rabbitmq.plugins").write_text("[].")
    (lab.etc / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{lab.ports['amqp']}\n"
        "distribution.listener.interface = 127.0.0.1\n"
        f"load_definitions = {lab.etc / 'rabbitmq.json'}\n"
    )


def _write_clouds(lab):
    clouds = {
        "admin": {"auth": _login(lab, "admin", "admin")},
        "berth": {"auth": _login(lab, "berth", "service"), "auth_type": "password", "interface": "internal"},
    }
    lab.clouds_yaml.write_text(json.dumps({"clouds": clouds}, indent=2))


def _write_gunicorn(lab, name, app):
    # These go in a file because the services read the command line as their own.
    options = {
        "wsgi_app": app,
        "bind": f"127.0.0.1:{lab.ports[name]}",
        "threads": 8,
        "timeout": 0,
        # Scheduler workers inherit one socket to Placement, and garble each other's replies if it stays open.
        "keepalive": 0 if name == "placement" else 3600,
        "limit_request_line": 0,
        "control_socket_disable": True,
    }
    (lab.etc / name).mkdir()
    (lab.etc / name / "gunicorn.conf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in options.items()))
