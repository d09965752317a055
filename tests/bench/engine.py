"""The engine alone, with no HTTP and no database."""

import json
import statistics
import subprocess

from bench.report import figure
from harness.paths import BERTH_BIN, ROOT


def engine():
    command = [BERTH_BIN, "simulate", "isolation", "--json"]
    runs = [
        {row["heuristic"].upper(): row for row in json.loads(subprocess.check_output(command))}
        for _ in range(3)
    ]

    def time_us(search):
        return statistics.median(run[search]["microseconds_per_placement"] for run in runs)

    figure("Flat best fit, 40,320 hosts", time_us("BF"), "µs a VM")
    for search in ("HABFL", "HABF"):
        figure(search, time_us("BF") / time_us(search), "times faster", required=20, target=100)
    print("Quiescence tests and plan: required 10 ms a host, target 2 ms", flush=True)
    subprocess.run(
        ["cargo", "bench", "-q", "--locked", "-p", "berth-engine", "--bench", "forecast"],
        cwd=ROOT,
        check=True,
    )
