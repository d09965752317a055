#!/bin/bash
# devstack.sh MODE [PHASE]: runs one phase of the plugin, with stand-ins for DevStack's functions.
# They take the arguments that DevStack's take, and change nothing outside $DEST. What would need
# root or the network is only noted in $DEST/calls.
set -o errexit

declare -A GITDIR=([berth]=$(realpath "$(dirname "$0")/../../.."))

note() { echo "$*" >>"$DEST/calls"; }
die() { echo "[ERROR] line $1: $2" >&2 && exit 1; }
sudo() { "$@"; }
echo_summary() { echo "$@"; }
define_plugin() { :; }
is_ubuntu() { :; }
async_wait() { note async_wait "$@"; }
install_package() { note install_package "$@"; }
restart_service() { note restart_service "$@"; }
create_service_user() { note create_service_user "$@"; }
enable_service() { ENABLED_SERVICES+=,$1; }
is_service_enabled() { [[ ,$ENABLED_SERVICES, == *,$1,* ]]; }

# Given a folder, pip builds a wheel and installs that. This installs the very wheel that operators get.
pip_install() {
    [[ $1 -ef ${GITDIR[berth]}/shim ]] || die $LINENO "not the shim: $1"
    make -C "${GITDIR[berth]}" wheel DIST="$DEST/dist"
    "${GITDIR[berth]}/scripts/uv.sh" pip install --quiet --no-deps --target "$DEST/site" "$DEST"/dist/*.whl
}
pip_uninstall() { "${GITDIR[berth]}/scripts/uv.sh" pip uninstall --quiet --target "$DEST/site" "$@"; }

# In place of a release build, the binary under test goes where the last argument would put it.
rustup() {
    note rustup "$@"
    if [[ $1 == run ]]; then
        install -D "$BUILT_BERTH" "${!#}/release/berth"
        install -D "$BUILT_BERTH-agent" "${!#}/release/berth-agent"
    fi
}

# DevStack prints all of an option's values on one line, parted by spaces.
iniget_multiline() {
    awk -v section="[$2]" -v option="$3" '
        /^\[/ { inside = $0 == section }
        inside && $1 == option { sub(/^[^=]*= */, ""); print }' "$1" | paste -sd' '
}
iniget() { iniget_multiline "$@"; }

iniset_multiline() {
    local file=$1 section=$2 option=$3
    grep -qxF "[$section]" "$file" || echo "[$section]" >>"$file"
    awk -v section="[$section]" -v option="$option" -v lines="$(printf "$option = %s\\\\n" "${@:4}")" '
        /^\[/ { inside = $0 == section }
        !(inside && $1 == option)
        $0 == section { printf "%s", lines }' "$file" >"$file.new"
    mv "$file.new" "$file"
}
iniset() { iniset_multiline "${@:1:4}"; }

# The caller plays systemd: it runs the command in $DEST/units/NAME for as long as that file exists.
run_process() {
    [[ $2 == /* && $2 != *'&&'* && $2 != *'||'* ]] || die $LINENO "systemd cannot run: $2"
    echo "$2" >"$DEST/unit" && mv "$DEST/unit" "$DEST/units/$1"
}
stop_process() { rm -f "$DEST/units/$1"; }

test_with_retry() { timeout "$3" sh -c "until $1; do sleep 0.2; done" || die $LINENO "$2"; }

# As under stack.sh, every command goes to the log.
set -o xtrace
# shellcheck source=devstack/settings
source "${GITDIR[berth]}/devstack/settings"
# shellcheck source=devstack/plugin.sh
source "${GITDIR[berth]}/devstack/plugin.sh" "$@"
