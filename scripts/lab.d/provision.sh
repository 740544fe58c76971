#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Fills the lab's root: packages, the kernel, its Rust metadata and the peers. Runs inside it.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=scripts/lab.d/steps.sh
. "$here/steps.sh"
# shellcheck source=scripts/lab.d/kernel.sh
. "$here/kernel.sh"

export DEBIAN_FRONTEND=noninteractive
RUFF=ruff==0.14.0
SAMBA=(samba samba-testsuite smbclient)
read -ra PACKAGES <<<"$(grep -v '^#' "$here/packages.txt" | xargs)"

apt_install() { apt-get install -y --no-install-recommends "$@"; }

install_packages() {
	dpkg --configure -a
	apt-get update
	apt_install "${PACKAGES[@]}"
	apt_install -t trixie-backports "${SAMBA[@]}"
	# ksmbd-tools conflicts with samba, so it is unpacked and not installed.
	cd /var/tmp
	apt-get download ksmbd-tools
	dpkg -x ksmbd-tools_*.deb ksmbd-tools
	cp -a ksmbd-tools/usr/. /usr
	mkdir -p /etc/ksmbd
	rm -rf ksmbd-tools*
	apt-get clean
}

install_ruff() {
	python3 -m venv "$STATE/venv"
	"$STATE/venv/bin/pip" install "$RUFF"
}

install_kernel() {
	dpkg --configure -a
	apt_install "linux-"{binary-unsigned,modules,headers}"-$RELEASE=$VERSION"
	rm -rf "$KSRC"
	mkdir -p "$KSRC"
	cd /var/tmp
	apt-get download "linux-source-$(cut -d. -f1,2 <<<"$RELEASE")=$VERSION"
	dpkg --fsys-tarfile linux-source-*.deb | tar -xO --wildcards './usr/src/linux-source-*.tar.xz' |
		xz -dT0 | tar -x -C "$KSRC" --strip-components=1
	rm linux-source-*.deb
	apt-get clean
}

# Debian's headers lack the metadata of the kernel's Rust crates.
prepare_rust() {
	local headers=/usr/src/linux-headers-$RELEASE
	mkdir -p "$KDIR"
	cp "$headers/.config" "$headers/Module.symvers" "$KDIR"
	make -C "$KSRC" O="$KDIR" olddefconfig
	# Any other difference could give a module that loads with wrong struct layouts.
	if "$KSRC/scripts/diffconfig" "$headers/.config" "$KDIR/.config" |
		grep -vE '^.(CC_VERSION_TEXT|BUILD_SALT|MODULE_SIG_(ALL|KEY)|SYSTEM_TRUSTED_KEYS) '; then
		die "this toolchain configures the kernel differently from the one that built it"
	fi
	make -C "$KSRC" O="$KDIR" KERNELRELEASE="$RELEASE" -j"$(nproc)" modules_prepare
}

# Debian builds cifs and ksmbd without SMB Direct and compression, and leaves siw out.
build_peers() {
	local work=$STATE/linux/$RELEASE/peers
	mend_siw
	mend_cifs
	mend_iw_cm
	mkdir -p "$work/nls"
	cp -au "$KSRC/fs/smb" "$KSRC/drivers/infiniband/sw/siw" "$work"
	cp -au "$KSRC"/fs/nls/*.h "$work/nls"
	cp -au "$KSRC"/drivers/infiniband/core/{iwcm.[ch],iwpm_*.[ch]} "$work"
	printf '%s\n' 'obj-m := smb/ siw/ iw_cm.o' 'iw_cm-y := iwcm.o iwpm_util.o iwpm_msg.o' >"$work/Kbuild"
	make -C "$KDIR" KERNELRELEASE="$RELEASE" M="$work" -j"$(nproc)" modules \
		CONFIG_DEBUG_INFO_BTF_MODULES= CONFIG_SMBDIRECT=m CONFIG_RDMA_SIW=m \
		CONFIG_CIFS_SMB_DIRECT=y CONFIG_SMB_SERVER_SMBDIRECT=y CONFIG_CIFS_COMPRESSION=y \
		KCFLAGS="-g0 -DCONFIG_SMBDIRECT_MODULE -DCONFIG_RDMA_SIW_MODULE -DCONFIG_CIFS_SMB_DIRECT -DCONFIG_SMB_SERVER_SMBDIRECT -DCONFIG_CIFS_COMPRESSION"
	find "$work" -name '*.ko' -exec install -D -m 644 -t "/lib/modules/$RELEASE/updates" {} +
	depmod "$RELEASE"
	rm -rf "$work" "$STATE/linux/$RELEASE"/index-*
}

step "installing compilers, QEMU and SMB clients" "${PACKAGES[*]} ${SAMBA[*]}" install_packages
step "installing ruff" "$RUFF" install_ruff
[ -s "$CHOICE" ] || { apt-get -qq update && choose_kernel; }
load_kernel_choice
step "installing Linux $RELEASE and its source" "$RELEASE" install_kernel
step "building the kernel's Rust metadata" "$RELEASE" prepare_rust
step "building cifs, ksmbd and siw with RDMA" "$RELEASE compression $(describe_mends)" build_peers
