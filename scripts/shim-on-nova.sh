#!/bin/bash
# Runs the shim's tests on each of the given major releases of Nova, in an environment of its own.
set -euo pipefail
cd "$(dirname "$0")/.."

for release in "$@"; do
    home=.cache/nova-$release
    echo "Installing Nova $release into $home"
    scripts/uv.sh venv --quiet --allow-existing --python '>=3.11' "$home"
    scripts/uv.sh pip install --quiet --python "$home" "nova==$release.*" pytest --editable shim
    for native_threads in true false; do
        OS_NOVA_DISABLE_EVENTLET_PATCHING=$native_threads "$home/bin/pytest" shim/tests
    done
done
