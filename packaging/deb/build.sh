#!/bin/bash
# build.sh BINARY FOLDER: wraps a built `berth` or `berth-agent` in a Debian package, and puts that in FOLDER.
set -euo pipefail
umask 022

binary=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
repo=$(realpath "$(dirname "$0")/../..")
read -r name version < <("$binary" --version)
# To dpkg, only a tilde sorts a pre-release before its release.
version=${version/-/\~}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
root=debian/$name
put() { install -D -m 644 "$1" "$root/$2"; }

install -D --strip "$binary" "$root/usr/bin/$name"
put "$repo/LICENSE" "usr/share/doc/$name/copyright"
if [[ $name == berth ]]; then
    here=$repo/packaging/deb
    put "$repo/packaging/berth.service" usr/lib/systemd/system/berth.service
    put "$here/sysusers.conf" usr/lib/sysusers.d/berth.conf
    put "$here/tmpfiles.conf" usr/lib/tmpfiles.d/berth.conf
    put "$repo/config/berth.toml" etc/berth/berth.toml
    sed -i 's/^#state_dir = /state_dir = /' "$root/etc/berth/berth.toml"
    cp -r --no-preserve=mode "$repo/docs" "$repo/config" "$root/usr/share/doc/berth/"
else
    here=$repo/packaging/agent
    install -D -m 644 -t "$root/usr/lib/systemd/system" "$here"/*.service
    install -D "$here/hook" "$root/etc/libvirt/hooks/qemu.d/berth-agent"
    put "$repo/config/agent.toml" etc/berth-agent/agent.toml
    put "$repo/docs/agent.md" usr/share/doc/berth-agent/agent.md
fi

install -D -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
find "$root/etc" -type f -printf '/etc/%P\n' >"$root/DEBIAN/conffiles"
cp "$here/control" debian/control
# dpkg-gencontrol takes the version from a changelog.
printf '%s (%s) unstable; urgency=medium\n\n  * Release.\n\n -- %s  %s\n' \
    "$name" "$version" "$(sed -n 's/^Maintainer: //p' debian/control)" "$(date -R)" >debian/changelog
dpkg-shlibdeps "$root/usr/bin/$name"
dpkg-gencontrol -P"$root"
dpkg-deb --root-owner-group --build "$root" "$folder"
