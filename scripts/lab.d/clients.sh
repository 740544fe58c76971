# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Other people's SMB clients, for test_other_clients.py. They are only unpacked, in a directory of
# their own, since GVfs would bring a desktop's services into every guest.

CLIENT_PACKAGES=(
	libsmb2-6 rclone
	python3-{impacket,charset-normalizer,pyasn1,pyasn1-modules,pycryptodome,six}
	gvfs gvfs-{backends,common,daemons,libs} libglib2.0-bin libgck-2-2 libgcr-4-4 libsecret-1-0
)
# Debian does not have it. The lab has what it depends on.
SMBPROTOCOL=smbprotocol==1.17.0

unpack_clients() {
	local clients=$STATE/clients package
	cd "$(mktemp -d)" || return
	apt-get update
	apt-get download "${CLIENT_PACKAGES[@]}"
	rm -rf "$clients"
	for package in *.deb; do dpkg -x "$package" "$clients"; done
	/usr/lib/x86_64-linux-gnu/glib-2.0/glib-compile-schemas "$clients/usr/share/glib-2.0/schemas"
	"$STATE/venv/bin/pip" install --no-deps --target "$clients/pypi" "$SMBPROTOCOL"
}

need_clients() {
	step "unpacking other SMB clients" "${CLIENT_PACKAGES[*]} $SMBPROTOCOL" unpack_clients
}
