#!/usr/bin/env bash
# Replays a Berth workload on the cloud and project that `openstack` is signed in to.
# It makes private flavors, which takes an administrator, and deletes only what it made.
set -euo pipefail

usage() {
    cat >&2 <<USAGE
usage: $0 --image IMAGE [--network NETWORK] [--disk GB] [--speed N] [--wait] [--keep]
  --network  attach the servers to this network (default: none)
  --disk     each flavor's root disk (default: 10)
  --speed    run N times as fast as the workload's own clock (default: 1)
  --wait     let each boot and each deletion finish before the next
  --keep     after a complete run, leave the remaining servers and the flavors
USAGE
    exit 2
}

image='' network=(--nic none) disk=10 speed=1 wait=() keep=false
while (($#)); do
    case $1 in
    --wait) wait=(--wait) ;;
    --keep) keep=true ;;
    --image) image=${2:-} && shift ;;
    --network) network=("--network=${2:-}") && shift ;;
    --disk) disk=${2:-} && shift ;;
    --speed) speed=${2:-} && shift ;;
    *) usage ;;
    esac
    shift || usage
done
[[ -n $image && $disk =~ ^[0-9]+$ && $speed =~ ^[1-9][0-9]*$ ]] || usage

# 2.37 is the first to boot a server with no network.
export OS_COMPUTE_API_VERSION=${OS_COMPUTE_API_VERSION:-2.37}
run=berth-$(od -An -N6 -tx1 /dev/urandom | tr -d ' ')
flavors=() servers=() booted=0 failed=0 finished=false

# Servers are found by name, since an interrupted boot leaves no id behind.
clean_up() {
    if $keep && $finished; then
        echo "Kept the servers and flavors whose names start with $run-"
        return
    fi
    ((${#flavors[@]})) || return 0
    local id name listed ours
    # Older clients list one page only.
    while true; do
        ours=()
        listed=$(openstack server list -n "--name=^$run-" -f value -c ID -c Name)
        while read -r id name; do
            if [[ $name == "$run"-* ]]; then ours+=("$id"); fi
        done <<<"$listed"
        ((${#ours[@]})) || break
        openstack server delete --force --wait "${ours[@]}"
    done
    openstack flavor delete "${flavors[@]}"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# flavor NUMBER VCPUS RAM_MIB [CPU_LEVEL]
flavor() {
    flavors[$1]=$(openstack flavor create --private --vcpus "$2" --ram "$3" --disk "$disk" \
        ${4:+--property "berth:cpu_level=$4"} -f value -c id "$run-flavor-$1")
}

# at SECONDS
at() {
    local early=$((${started:=$SECONDS} + $1 / speed - SECONDS))
    if ((early > 0)); then sleep "$early"; fi
}

# boot NUMBER FLAVOR NAME
boot() {
    local id
    if id=$(openstack server create --flavor "${flavors[$2]}" "--image=$image" "${network[@]}" \
        "${wait[@]}" -f value -c id "$run-$3"); then
        servers[$1]=${id//[[:space:]]/}
        booted=$((booted + 1))
    elif ((booted)); then
        failed=$((failed + 1))
    else
        echo "The first boot failed, so the others would too." >&2
        exit 1
    fi
}

# delete NUMBER
delete() {
    [[ -n ${servers[$1]:-} ]] || return 0
    # Without --force, a cloud that deletes softly would keep the server's room.
    openstack server delete --force "${wait[@]}" "${servers[$1]}"
}

finish() {
    finished=true
    echo "Nova accepted $booted boots, and $failed failed."
    ((failed == 0))
}

echo "Names in this run start with $run-"
