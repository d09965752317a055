"""The agent's cost and its effect. docs/agent.md has the figures.

The guests are ordinary processes, described to the real agent by status files like libvirt's.
"""

import os
import statistics
import subprocess
import time
import uuid
from pathlib import Path

import psutil

from harness.hypervisor import AS_USER, BOTH, CPU_LIST, DOMAIN, Hypervisor
from harness.scratch import Scratch

# Six threads, as a small QEMU has. They share one interpreter, and sleep.
IDLE = """import threading, time
for _ in range(5): threading.Thread(target=time.sleep, args=[900], daemon=True).start()
print(flush=True); time.sleep(900)"""
BUSY = "print(flush=True)\nwhile True: pass"


def populate(scratch, guests, children):
    """`guests` are (program, level). Returns the host, and adds their processes to `children`."""
    host = Hypervisor(scratch, "h1")
    berth = scratch.start_berth()
    instances = []
    for n, (program, level) in enumerate(guests):
        instance = str(uuid.uuid4())
        command = [*(AS_USER or ["setpriv"]), "--pdeathsig=KILL", "/usr/bin/python3", "-ISc", program]
        # A session each, since the kernel may share a CPU out by session.
        child = subprocess.Popen(
            [*command, "-uuid", instance], stdout=subprocess.PIPE, start_new_session=True
        )
        children.append(child)
        child.stdout.readline()
        os.sched_setaffinity(child.pid, BOTH)
        vcpu = psutil.Process(child.pid).threads()[-1].id
        # A real status file is mostly a list of QEMU's capabilities.
        status = f"<vcpus><vcpu id='0' pid='{vcpu}'/></vcpus>" + "<flag name='some-capability'/>" * 500
        status += DOMAIN.format(name=n, uuid=instance, vcpus=1, cpus=CPU_LIST, more="")
        host.write(host.run_dir / f"{n}.xml", f"<domstatus pid='{child.pid}'>{status}</domstatus>")
        vm = {"uuid": instance, "project": "shop", "host": host.uuid, "vcpus": 1, "ram_mib": 32}
        instances.append(vm | {"extra_specs": {"berth:cpu_level": str(level)}})
    hosts = [{"uuid": host.uuid, "name": "h1", "vcpus": 2, "ram_mib": 65536}]
    berth.put("/v1/inventory", {"hosts": hosts, "instances": instances})
    host.configure(berth)
    return host


def cost(scratch, children):
    host = populate(scratch, [(IDLE, 1)] + [(IDLE, 200)] * 199, children)
    host.agent("pin")
    agent = psutil.Process(host.start_agent().pid)
    time.sleep(5)
    start, before = time.monotonic(), sum(agent.cpu_times()[:2])
    time.sleep(30)
    cycle_s = (sum(agent.cpu_times()[:2]) - before) / (time.monotonic() - start)
    print(f"{cycle_s * 1000:.0f} ms of CPU a cycle: {cycle_s / 30:.2%} of a core at the default interval")
    peak = [line for line in Path(f"/proc/{agent.pid}/status").read_text().splitlines() if "VmHWM" in line]
    print(*peak)


def wait(scratch, children):
    host = populate(scratch, [(BUSY, 1)] + [(BUSY, 3)] * 3, children)

    def ran_and_waited_s():
        """A row for each guest."""
        rows = (Path(f"/proc/{child.pid}/schedstat").read_text().split()[:2] for child in children)
        return [[int(ns) / 1e9 for ns in row] for row in rows]

    # The agent confines guests alone, so only the ten windows with the least of other programs count.
    windows = {"unpin": [], "pin": []}
    for command in [*windows] * 4:
        host.agent(command)
        for _ in range(10):
            start, before = time.monotonic(), ran_and_waited_s()
            time.sleep(0.25)
            gains = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(before, ran_and_waited_s(), strict=True)]
            ours = sum(ran for ran, _ in gains) / len(BOTH) / (time.monotonic() - start)
            windows[command].append((1 - ours, gains[0][1] / sum(gains[0])))
    for command, all_ in windows.items():
        others, waits = map(statistics.median, zip(*sorted(all_)[:10], strict=True))
        print(f"{command}: it waits {waits:.1%} of the time. Other programs took {others:.1%} of the CPUs")


def agent():
    for measure in (cost, wait):
        children = []
        with Scratch.open() as scratch:
            try:
                measure(scratch, children)
            finally:
                for child in children:
                    child.kill()
                    child.wait()
