"""Runs one cell's nova-compute services in one process, on hypervisors that a test can break or stall.

LAB_HOSTS is a JSON list of `harness.lab.HostSpec`. `Control` is served over XML-RPC on
LAB_CONTROL_PORT once every host is up.
"""

from nova import monkey_patch

monkey_patch.patch(backend="threading")

import json
import os
import sys
import threading
from xmlrpc.server import SimpleXMLRPCServer

from nova import config, objects
from oslo_log import log as logging

# Nova reads the periods of its tasks from the configuration as its compute manager is imported.
objects.register_all()
config.parse_args(sys.argv)
logging.setup(config.CONF, "nova")

from nova import context, exception, service
from nova.compute import rpcapi
from nova.conductor import rpcapi as conductor_rpcapi
from nova.db.main import api as main_db
from nova.objects.base import NovaObject
from nova.virt import fake

HOSTS = {host["name"]: host for host in json.loads(os.environ["LAB_HOSTS"])}
faults = {}
stalled = []
faults_changed = threading.Condition()


class LabDriver(fake.FakeDriver):
    def init_host(self, host):
        super().init_host(host)
        size = HOSTS[host]
        self.vcpus, self.memory_mb, self.local_gb = size["vcpus"], size["ram_gib"] * 1024, size["disk_gb"]
        self.wipe()

    def get_available_resource(self, nodename):
        spec = HOSTS[self._host]
        device = {"vendor_id": "8086", "product_id": "1520", "dev_type": "type-PCI", "numa_node": None}
        devices = [
            {**device, "address": f"0000:81:00.{n}", "dev_id": f"pci_{n}", "label": "lab"}
            for n in range(spec["pci_devices"])
        ]
        return {
            **super().get_available_resource(nodename),
            "hypervisor_version": spec["hypervisor_version"],
            "pci_passthrough_devices": json.dumps(devices),
        }

    def wipe(self):
        self.instances = {}
        self.resources = fake.Resources(self.vcpus, self.memory_mb, self.local_gb)

    def fails(self, step):
        """Whether the step is to fail, once any stall is over."""
        key = (self._host, step)
        with faults_changed:
            stalled.append(key)
            faults_changed.wait_for(lambda: faults.get(key) != "stall")
            stalled.remove(key)
            return faults.get(key) == "fail"

    def spawn(self, *args, **kwargs):
        if self.fails("spawn"):
            raise exception.ComputeResourcesUnavailable(reason="the test broke this host")
        super().spawn(*args, **kwargs)

    def migrate_disk_and_power_off(self, *args, **kwargs):
        if self.fails("copy_disk"):
            raise exception.InstanceFaultRollback(exception.ResizeError(reason="the test broke this host"))

    def check_can_live_migrate_destination(self, *args, **kwargs):
        if self.fails("precheck"):
            raise exception.MigrationPreCheckError(reason="the test broke this host")
        return super().check_can_live_migrate_destination(*args, **kwargs)

    def live_migration(self, ctxt, instance, dest, post, recover, block_migration=False, migrate_data=None):
        if self.fails("copy_memory"):
            recover(ctxt, instance, dest, migrate_data)
        else:
            self.destroy(ctxt, instance, None)
            post(ctxt, instance, dest, block_migration, migrate_data)


class Control:
    def set_fault(self, host, step, kind):
        with faults_changed:
            faults[host, step] = kind
            faults_changed.notify_all()

    def stalled(self, host, step):
        with faults_changed:
            return stalled.count((host, step))

    def clear_faults(self):
        with faults_changed:
            faults.clear()
            faults_changed.notify_all()

    def audit(self, host):
        """Run the periodic task that reports the host's usage, build failures and inventory."""
        managers[host].update_available_resource(context.get_admin_context())

    def audit_with_cpu_ratio(self, host, ratio):
        config.CONF.set_override("cpu_allocation_ratio", ratio)
        try:
            managers[host].reportclient.clear_provider_cache()
            self.audit(host)
        finally:
            config.CONF.clear_override("cpu_allocation_ratio")

    def forget(self):
        """With every server deleted, drop what evacuations and failed builds leave behind on a host."""
        for host, manager in managers.items():
            stats = manager.rt.stats[host]
            manager.driver.wipe()
            if stats.get("failed_builds") or stats.io_workload or manager.rt.compute_nodes[host].vcpus_used:
                stats.build_succeeded()
                self.audit(host)


# Nova looks for drivers under nova.virt only.
fake.LabDriver = LabDriver
main_db.DISABLE_DB_ACCESS = True
config.CONF.set_override("connection", None, "api_database")
NovaObject.indirection_api = conductor_rpcapi.ConductorAPI()
objects.Service.enable_min_version_cache()

managers = {}
for name in HOSTS:
    compute = service.Service.create(name, "nova-compute", rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT)
    compute.start()
    managers[name] = compute.manager

address = ("127.0.0.1", int(os.environ["LAB_CONTROL_PORT"]))
with SimpleXMLRPCServer(address, allow_none=True, logRequests=False) as server:
    server.register_instance(Control())
    server.serve_forever()
