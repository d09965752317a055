#!/bin/bash
# Installs those of the named Debian or Ubuntu packages that are missing, and says so.
# Berth's tests and demo run private copies of their servers, so no system service is left running or enabled.
set -euo pipefail

installed() { [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }
all_packages() { dpkg-query --show --showformat '${db:Status-Status} ${binary:Package}\n' | sed -n 's/^installed //p' | sort; }

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if these were installed: $*"
    exit 0
fi

missing=()
for package in "$@"; do
    installed "$package" || missing+=("$package")
done
((${#missing[@]})) || exit 0

if ((EUID != 0)); then
    echo "Using sudo to install: ${missing[*]}"
    exec sudo "$0" "${missing[@]}"
fi
echo "Installing with apt-get: ${missing[*]}"

# Packages ask this program whether they may start their service. An administrator's own copy stays in charge.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
fi

before=$(all_packages)
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "${missing[@]}" >/dev/null

# The new packages' units would otherwise start at the next boot.
if command -v systemctl >/dev/null; then
    comm -13 <(echo "$before") <(all_packages) | xargs -r dpkg-query --listfiles |
        sed -nE 's,^(/usr)?/lib/systemd/system/([^/@]+\.(service|socket|timer))$,\2,p' |
        xargs -r systemctl disable --quiet
fi
