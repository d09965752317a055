"""Times one call or command at a time, on a small input and then on a large one."""

import re
import subprocess
import time

from harness.scratch import run

LIMIT_S = 60
# The exit code of a command that worked, and found something to report.
FOUND = 7


class Timings:
    """Prints each row as it is measured. A name's second row also says how much it grew."""

    def __init__(self):
        self._first_ms, self._failed = {}, []

    def measure(self, name, size, work, expected):
        """`work` returns a status and what was said, or raises TimeoutError. Returns what a success said."""
        started = time.perf_counter()
        try:
            status, said = work()
        except (TimeoutError, subprocess.TimeoutExpired):
            print(f"{name:52}{size:>22}  passed the limit of {LIMIT_S} s", flush=True)
            return None
        took_ms = (time.perf_counter() - started) * 1000
        growth = f"{took_ms / self._first_ms[name]:.1f}x" if name in self._first_ms else ""
        self._first_ms.setdefault(name, took_ms)
        print(f"{name:52}{size:>22}{took_ms:10,.0f} ms{growth:>9}{status:5}", flush=True)
        if status == expected:
            return said
        print(f"  FAILED, expected {expected}: {said[-500:]}", flush=True)
        self._failed.append(f"{name} at {size}")
        return None

    def command(self, name, size, command, expected=0):
        """`command` returns a finished process, whose output was captured."""

        def work():
            done = command()
            return done.returncode, done.stdout if done.returncode == expected else done.stderr

        return self.measure(name, size, work, expected)

    def finish(self):
        if self._failed:
            raise SystemExit(f"These did not succeed: {', '.join(self._failed)}")


def commands_of(binary, *words):
    """Every command that the help lists, as in "berth hosts show"."""
    listing = re.search(r"^Commands:\n((?:  .*\n)+)", run(binary, *words, "-h"), re.M)
    if not listing:
        return {" ".join([binary.name, *words])}
    names = set(re.findall(r"^  (\S+)", listing[1], re.M)) - {"help"}
    return {command for name in names for command in commands_of(binary, *words, name)}


def account_for(everything, lines, skipped):
    """Stop unless each of `everything` starts one of the timed `lines`, or is skipped for a reason."""
    timed = {name for name in everything if any(f"{line} ".startswith(f"{name} ") for line in lines)}
    if missing := everything - timed - skipped.keys():
        raise SystemExit(f"Neither timed nor skipped: {', '.join(sorted(missing))}")
    if stale := skipped.keys() - (everything - timed):
        raise SystemExit(f"Skipped, but timed or gone: {', '.join(sorted(stale))}")
    for name, reason in skipped.items():
        print(f"{name:52}skipped: {reason}", flush=True)
