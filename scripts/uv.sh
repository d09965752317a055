#!/bin/bash
# Runs uv, which it first installs into .cache/uv if need be.
set -euo pipefail
home=$(dirname "$0")/../.cache/uv

if [[ ! -x $home/bin/uv ]]; then
    echo "Installing uv into .cache/uv"
    python3 -m venv "$home"
    "$home/bin/pip" install --quiet uv==0.14.0
fi
exec "$home/bin/uv" "$@"
