#!/bin/bash
# Makes .cache/venv match tests/requirements.lock, with the shim installed from its source.
set -euo pipefail
cd "$(dirname "$0")/.."

echo "Installing Nova, Keystone, Placement, Glance and the Python tools into .cache/venv"
scripts/uv.sh venv --quiet --allow-existing --python '>=3.11' .cache/venv
scripts/uv.sh pip sync --quiet --python .cache/venv tests/requirements.lock
scripts/uv.sh pip install --quiet --python .cache/venv --no-deps --editable shim
