#!/bin/bash
# build.sh BINARY FOLDER: wraps a built `berth` in a Debian package, and puts that in FOLDER.
set -euo pipefail
umask 022

binary=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
repo=$(realpath "$(dirname "$0")/../..")
here=$repo/packaging/deb
read -r _ version < <("$binary" --version)
# To dpkg, only a tilde sorts a pre-release before its release.
version=${version/-/\~}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
root=debian/berth
put() { install -D -m 644 "$1" "$root/$2"; }

install -D --strip "$binary" $root/usr/bin/berth
put "$repo/packaging/berth.service" usr/lib/systemd/system/berth.service
put "$here/sysusers.conf" usr/lib/sysusers.d/berth.conf
put "$here/tmpfiles.conf" usr/lib/tmpfiles.d/berth.conf
put "$repo/config/berth.toml" etc/berth/berth.toml
sed -i 's/^#state_dir = /state_dir = /' $root/etc/berth/berth.toml
put "$repo/LICENSE" usr/share/doc/berth/copyright
cp -r --no-preserve=mode "$repo/docs" "$repo/config" $root/usr/share/doc/berth/

install -D -t $root/DEBIAN "$here"/{postinst,prerm,postrm}
echo /etc/berth/berth.toml >$root/DEBIAN/conffiles
cp "$here/control" debian/control
# dpkg-gencontrol takes the version from a changelog.
printf 'berth (%s) unstable; urgency=medium\n\n  * Release.\n\n -- %s  %s\n' \
    "$version" "$(sed -n 's/^Maintainer: //p' debian/control)" "$(date -R)" >debian/changelog
dpkg-shlibdeps $root/usr/bin/berth
dpkg-gencontrol -P$root
dpkg-deb --root-owner-group --build $root "$folder"
