"""Where the checkout and the programs under test are."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
MEASURED = ROOT / "service/sim/src/interference/measured.csv"
BIN = Path(sys.executable).parent
BERTH_BIN = Path(os.environ.get("BERTH_BIN", ROOT / "target/debug/berth")).absolute()
AGENT_BIN = BERTH_BIN.with_name("berth-agent")
