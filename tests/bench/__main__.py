"""Runs the named benchmarks, by default those that have a goal."""

import argparse
import importlib
import signal

USUAL = ("select", "weighers", "decisions", "engine", "samples", "scale")
OTHERS = ("sync", "busy", "wide", "studies", "agent", "dashboard", "disk", "soak")
SIZED = ("wide", "studies")
HOMES = {"select": "nova", "weighers": "nova", "busy": "decisions", "disk": "samples"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of: {', '.join(USUAL + OTHERS)}")
parser.add_argument("--small", action="store_true", help=f"only the small inputs of {' and '.join(SIZED)}")
arguments = parser.parse_args()
names = arguments.names or USUAL
if unknown := set(names) - {*USUAL, *OTHERS}:
    parser.error(f"no such benchmark: {', '.join(unknown)}")
signal.signal(signal.SIGTERM, signal.default_int_handler)
for name in names:
    print(f"\n== {name}", flush=True)
    options = {"small": arguments.small} if name in SIZED else {}
    getattr(importlib.import_module(f"bench.{HOMES.get(name, name)}"), name)(**options)
