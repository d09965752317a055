#!/bin/bash
# Makes .cache/venv match tests/requirements.lock, with the shim installed from its source.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ! -x .cache/uv/bin/uv ]]; then
    echo "Installing uv into .cache/uv"
    python3 -m venv .cache/uv
    .cache/uv/bin/pip install --quiet uv==0.14.0
fi

echo "Installing Nova, Keystone, Placement, Glance and the Python tools into .cache/venv"
.cache/uv/bin/uv venv --quiet --allow-existing --python '>=3.11' .cache/venv
.cache/uv/bin/uv pip sync --quiet --python .cache/venv tests/requirements.lock
.cache/uv/bin/uv pip install --quiet --python .cache/venv --no-deps --editable shim
