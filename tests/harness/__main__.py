"""`make cloud-up` and `make cloud-down`: keep one lab running between pytest runs."""

import argparse

from harness.lab import Lab

parser = argparse.ArgumentParser(prog="harness", description=__doc__)
parser.add_argument("action", choices=["up", "down"])
action = parser.parse_args().action

lab = Lab.kept()
if action == "up":
    lab = lab or Lab.start(keep=True)
    print(f"The lab is up, and pytest will use it. Its logs are in {lab.logs}.")
    print(f"To call it: export OS_CLIENT_CONFIG_FILE={lab.clouds_yaml} OS_CLOUD=admin")
elif lab:
    lab.stop()
