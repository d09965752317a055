"""Every command that needs no service, on generated inputs, small and large."""

import functools
import random
import re
import subprocess
import tempfile
from pathlib import Path

from bench.timing import LIMIT_S, Timings, account_for, commands_of
from harness.paths import AGENT_BIN, BERTH_BIN, MEASURED

# `wide` times Berth's other commands.
OFFLINE = (
    *("berth simulate", "berth workload"),
    *(f"berth interference {name}" for name in ("indices", "learn", "fit", "predict")),
)
SKIPPED = {
    f"berth-agent {name}": "needs a host or a guest; see the `agent` benchmark"
    for name in ("run", "status", "pin", "unpin", "guest", "hook")
}
# Each input's size, small and large. Large is ten times the command's default, or as near as minutes allow.
SIZES = {
    "vms": (500, 5000),
    "sampled_vms": (50, 2000),
    "oversold_hosts": (4, 320),
    "slackvm_vms": (100, 5000),
    "users": (10, 100),
    "racks": (2, 40),
    "attacked_hosts": (100, 1000),
    "seeds": (1, 5),
    "corun_vms": (2000, 20_000),
    "copies": (1, 10),
    "labelled_hosts": (400, 40_000),
    "cpus": (64, 640),
}
ONE_ROW = "--strategy greedy --allocation HABFL --mix majority --defence seekers"
# What grows, the row's name, and the rest of the command. Later rows read what the first ones write.
STUDIES = [
    ("vms", "berth workload generate", "azure --vms {n} --levels 1=50,3=50 --out vms.csv"),
    ("vms", "berth workload generate --script replay.sh", "azure --vms {n}"),
    ("sampled_vms", "berth workload generate --usage usage.csv", "ovhcloud --vms {n}"),
    ("vms", "berth workload analyze vms.csv", ""),
    ("sampled_vms", "berth workload analyze usage.csv", ""),
    ("sampled_vms", "berth workload periods", "usage.csv"),
    ("vms", "berth simulate pack", "vms.csv --host 32x128"),
    ("vms", "berth simulate pack --strategy all", "vms.csv --host 32x128 --report pack.html"),
    ("vms", "berth simulate pack --rebalance 20", "vms.csv --host 32x128"),
    ("slackvm_vms", "berth simulate slackvm", "--seeds 1 --vms {n}"),
    ("users", "berth simulate isolation", "--days 1 --users-a-day {n}"),
    ("oversold_hosts", "berth simulate overcommit", "usage.csv --host 64x1024 --hosts {n}"),
    ("oversold_hosts", "berth simulate overcommit --predictor all", "usage.csv --host 64x1024 --hosts {n}"),
    ("racks", "berth simulate evacuate", "--racks {n}"),
    ("attacked_hosts", "berth simulate exposure", "--attacks 100 --hosts {n}"),
    ("vms", "berth simulate exposure vms.csv", "--attacks 100"),
    ("seeds", "berth simulate seeking", f"{ONE_ROW} --seeds {{n}}"),
    ("vms", "berth simulate seeking vms.csv", ""),
    ("corun_vms", "berth simulate interference", "--vms {n}"),
    ("copies", "berth interference indices", "runs.csv --run xz0"),
    ("copies", "berth interference learn", "runs.csv"),
    ("copies", "berth interference fit", "runs.csv"),
    ("copies", "berth interference predict", "xz0 pipeline0 runs.csv"),
    ("labelled_hosts", "berth exposure --labels labels.csv", ""),
    ("cpus", "berth-agent plan", "--topology machine.xml --guests guests.csv"),
    ("cpus", "berth-agent plan --distances", "--topology machine.xml"),
]


def studies(small=False):
    offline = {name for name in commands_of(BERTH_BIN) if name.startswith(OFFLINE)}
    account_for(offline | commands_of(AGENT_BIN), [name for _, name, _ in STUDIES], SKIPPED)
    timings = Timings()
    for which in (0,) if small else (0, 1):
        sizes = {name: both[which] for name, both in SIZES.items()}
        with tempfile.TemporaryDirectory(prefix="berth-studies-") as home:
            for name, text in inputs(sizes).items():
                Path(home, name).write_text(text)
            for grows, name, rest in STUDIES:
                size = f"{sizes[grows]:,} {grows.replace('_', ' ')}"
                words = f"{name} {rest}".format(n=sizes[grows]).split()
                timings.command(name, size, functools.partial(run_in, home, *words))
    timings.finish()


def run_in(home, program, *words):
    binary = {"berth": BERTH_BIN, "berth-agent": AGENT_BIN}[program]
    options = {"cwd": home, "env": {"HOME": home}, "timeout": LIMIT_S}
    return subprocess.run([binary, *words], capture_output=True, text=True, **options)


def inputs(sizes):
    return {
        "runs.csv": coruns(sizes["copies"]),
        "labels.csv": labels(sizes["labelled_hosts"]),
        "machine.xml": machine(sizes["cpus"]),
        "guests.csv": guests(sizes["cpus"]),
    }


def coruns(copies):
    """The runs that come with Berth, with a number after each workload's name in each copy."""
    cores, runs = MEASURED.read_text().split("\n", 1)
    name = re.compile(r"(?:(?<=^# run: )|(?<=\+))[a-z]\w*", re.M)
    return f"{cores}\n" + "".join(name.sub(rf"\g<0>{copy}", runs) for copy in range(copies))


def labels(hosts):
    draw, values = random.Random(1), (2, 2, 3, 3, 4, 5, 8, 12)
    rows = [["host", *(f"label{n}" for n in range(len(values)))]]
    rows += [[f"cn{n}", *(f"v{draw.randrange(count)}" for count in values)] for n in range(hosts)]
    return "".join(",".join(row) + "\n" for row in rows)


def machine(cpus):
    """As `lstopo` describes two sockets of two-thread cores, with four cores to an L3."""
    layers = [("Package", cpus // 2), ("NUMANode", cpus // 2), ("L3Cache", 8), ("Core", 2), ("PU", 1)]
    objects = []
    for kind, width in layers:
        for first in range(0, cpus, width):
            bits = (1 << width) - 1 << first
            mask = ",".join(f"{bits >> at & 0xFFFFFFFF:#010x}" for at in reversed(range(0, cpus, 32)))
            depth = " depth='3'" if kind == "L3Cache" else ""
            objects.append(f"<object type='{kind}' os_index='{first // width}' cpuset='{mask}'{depth}/>")
    return "<topology>\n{}\n</topology>\n".format("\n".join(objects))


def guests(cpus):
    """They need about two thirds of the CPUs."""
    rows = [f"vm{n},p{n % 7},2,{1 + n % 3}\n" for n in range(cpus // 2)]
    return "vm,project,vcpus,cpu_level\n" + "".join(rows)
