"""Runs the named benchmarks, by default those that have a goal."""

import argparse
import importlib
import signal

USUAL = ("select", "weighers", "decisions", "engine", "samples", "scale")
OTHERS = ("sync", "busy", "wide", "dashboard", "disk", "soak")
HOMES = {"select": "nova", "weighers": "nova", "sync": "nova", "busy": "decisions", "disk": "samples"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of: {', '.join(USUAL + OTHERS)}")
names = parser.parse_args().names or USUAL
if unknown := set(names) - {*USUAL, *OTHERS}:
    parser.error(f"no such benchmark: {', '.join(unknown)}")
signal.signal(signal.SIGTERM, signal.default_int_handler)
for name in names:
    print(f"\n== {name}", flush=True)
    getattr(importlib.import_module(f"bench.{HOMES.get(name, name)}"), name)()
