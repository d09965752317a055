"""A lab whose one real host, and one real server, are copied row by row. Nothing can boot on the copies."""

import contextlib

import pymysql

from bench.fleet import CORES, DISK_GB, RAM_MIB
from harness.api import Api
from harness.cloud import Cloud
from harness.lab import HostSpec, Lab

TEMPLATE = HostSpec("template", vcpus=CORES, ram_gib=RAM_MIB // 1024, disk_gb=DISK_GB)
OF_A_HOST = (
    *("cell1.services", "cell1.compute_nodes", "nova_api.host_mappings", "placement.resource_providers"),
    *("placement.inventories", "placement.resource_provider_traits"),
)
OF_A_SERVER = (
    *("cell1.instance_extra", "cell1.instance_info_caches", "cell1.instance_system_metadata"),
    *("cell1.block_device_mapping", "nova_api.instance_mappings"),
)


@contextlib.contextmanager
def cloud_of(fleet, *, servers=False):
    """Without `servers`, the fleet's VMs are only allocations in Placement."""
    lab = Lab.start([TEMPLATE])
    try:
        if servers:
            cloud = Cloud(Api.of_cloud("admin", lab.clouds_yaml))
            cloud.project("template").boot(forced_onto=cloud.hosts[0])
        socket = str(lab.home / "mariadb.sock")
        with pymysql.connect(unix_socket=socket, user="root", cursorclass=pymysql.cursors.DictCursor) as db:
            tables = Tables(db.cursor())
            _copy_hosts(tables, fleet)
            if servers:
                _copy_servers(tables, fleet)
            db.commit()
        yield lab
    finally:
        lab.stop()


class Tables:
    def __init__(self, cursor):
        self.cursor = cursor

    def rows(self, table):
        self.cursor.execute(f"SELECT * FROM {table}")
        return [row for row in self.cursor.fetchall() if row.get("host", TEMPLATE.name) == TEMPLATE.name]

    def insert(self, table, new):
        if not new:
            return None
        names = [name for name in new[0] if name != "id"]
        statement = f"INSERT INTO {table} (`{'`, `'.join(names)}`) VALUES ({', '.join(['%s'] * len(names))})"
        self.cursor.executemany(statement, [[row[name] for name in names] for row in new])
        return self.cursor.lastrowid


def _copy_hosts(tables, fleet):
    templates = {table: tables.rows(table) for table in OF_A_HOST}

    def copy(table, **changes):
        return tables.insert(table, [row | changes for row in templates[table]])

    providers = {}
    for host in fleet.hosts:
        name, uuid = host["name"], host["uuid"]
        service = copy("cell1.services", host=name, uuid=fleet.new_id())
        copy("cell1.compute_nodes", host=name, hypervisor_hostname=name, uuid=uuid, service_id=service)
        copy("nova_api.host_mappings", host=name)
        providers[uuid] = copy("placement.resource_providers", name=name, uuid=uuid)
        copy("placement.inventories", resource_provider_id=providers[uuid])
        copy("placement.resource_provider_traits", resource_provider_id=providers[uuid])
    tables.cursor.execute("UPDATE placement.resource_providers SET root_provider_id = id")
    classes = {row["name"]: row["id"] for row in tables.rows("placement.resource_classes")}
    allocations = [
        {"resource_provider_id": providers[vm["host"]], "consumer_id": vm["uuid"]}
        | {"resource_class_id": classes[name], "used": used}
        for vm in fleet.instances
        for name, used in (("VCPU", vm["vcpus"]), ("MEMORY_MB", vm["ram_mib"]), ("DISK_GB", 20))
    ]
    tables.insert("placement.allocations", allocations)


def _copy_servers(tables, fleet):
    names = {host["uuid"]: host["name"] for host in fleet.hosts}
    (server,) = tables.rows("cell1.instances")
    places = [
        {"uuid": vm["uuid"]} | dict.fromkeys(("host", "node"), names[vm["host"]]) for vm in fleet.instances
    ]
    tables.insert("cell1.instances", [server | place for place in places])
    for table in OF_A_SERVER:
        rows = tables.rows(table)
        new = [row | {"instance_uuid": vm["uuid"]} for vm in fleet.instances for row in rows]
        tables.insert(table, [row | {"uuid": fleet.new_id()} if "uuid" in row else row for row in new])
