"""Measures how much small real workloads slow each other down, for `berth simulate interference`.

    python3 scripts/corun.py > runs.csv

It needs `perf` and an idle machine, and takes about 100 seconds. Each workload runs alone, then beside each
benchmark and each other workload. Workloads count their own steps, so no instruction counter is needed.
"""

import bz2
import hashlib
import lzma
import mmap
import os
import random
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STARTED = time.monotonic()
CORES = len(os.sched_getaffinity(0))
SECONDS_ALONE = 1.5
EVENTS = (
    "task-clock,page-faults,cycles,instructions,cache-references,cache-misses,"
    "LLC-loads,LLC-load-misses,LLC-stores,LLC-store-misses,branches,branch-misses"
)
BENCHMARKS = ["cpu", "faults", "stream"]
APPLICATIONS = ["bzip2", "pbzip2", "xz", "sort", "pipeline"]


def workload(name: str) -> Callable[[float], object]:
    """One step of it, given the share of its steps that are done."""
    draw = random.Random(1)
    words = [draw.randbytes(draw.randint(2, 5)).hex().encode() for _ in range(2000)]
    text = b" ".join(draw.choices(words, k=20_000))
    numbers = [draw.random() for _ in range(60_000 if name == "sort" else 0)]
    source, target = (bytearray(b"x") * (48 << 20 if name == "stream" else 0) for _ in range(2))
    pool = ThreadPoolExecutor(CORES)

    def on_every_core(work: Callable[[bytes], object], times: int) -> object:
        return list(pool.map(lambda data: [work(data) for _ in range(times)], [text] * CORES))

    def touch_pages() -> None:
        with mmap.mmap(-1, 16 << 20) as pages:
            pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)

    def copy() -> None:
        target[:] = source

    steps: dict[str, Callable[[], object]] = {
        "cpu": lambda: on_every_core(hashlib.sha512, 60),
        "faults": touch_pages,
        "stream": copy,
        "bzip2": lambda: bz2.compress(text),
        "pbzip2": lambda: on_every_core(bz2.compress, 2),
        "xz": lambda: lzma.compress(text, preset=3),
        "sort": lambda: sorted(numbers),
        "gzip": lambda: zlib.compress(text * 2),
    }
    phases = ["gzip", "pbzip2", "faults"] if name == "pipeline" else [name]
    return lambda done: steps[phases[int(done * len(phases))]]()


def work(name: str, steps: int) -> None:
    step = workload(name)
    for n in range(steps):
        step(n / steps)
        print(f"{time.monotonic() - STARTED:.4f},1,,progress")


def steps_for(name: str) -> int:
    step = workload(name)
    step(0)
    start = time.monotonic()
    for n in range(6):
        step(n / 6)
    return max(6, round(SECONDS_ALONE / ((time.monotonic() - start) / 6)))


def measure(name: str, beside: str | None, steps: dict[str, int]) -> None:
    itself = [sys.executable, __file__]
    neighbour = subprocess.Popen([*itself, beside, str(steps[beside]), "again"]) if beside else None
    try:
        with tempfile.NamedTemporaryFile() as counts:
            perf = ["perf", "stat", "-x,", "-I", "250", "-e", EVENTS, "-o", counts.name]
            progress = subprocess.check_output([*perf, *itself, name, str(steps[name])], text=True)
            lines = Path(counts.name).read_text().splitlines()
    finally:
        if neighbour:
            neighbour.kill()
            neighbour.wait()
    print(f"# run: {name}+{beside}" if beside else f"# run: {name}")
    counted = (line for line in lines if "," in line and "<not supported>" not in line)
    print(*(",".join(line.strip().split(",")[:4]) for line in counted), progress, sep="\n", end="")


def main() -> None:
    match sys.argv[1:]:
        case [name, count]:
            work(name, int(count))
        case [name, count, "again"]:
            step = workload(name)
            while True:
                for n in range(int(count)):
                    step(n / int(count))
        case _:
            steps = {name: steps_for(name) for name in BENCHMARKS + APPLICATIONS}
            print(f"# cores: {CORES}")
            for name in BENCHMARKS:
                measure(name, None, steps)
            for name in APPLICATIONS:
                for beside in [None, *BENCHMARKS, *(other for other in APPLICATIONS if other != name)]:
                    measure(name, beside, steps)


if __name__ == "__main__":
    main()
