# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the lab needs to build for a domain's member, and to run a domain. It comes from backports,
# like the lab's Samba.

need_winbind_library() { need_packages "winbind's library" -t trixie-backports libwbclient-dev; }

# wsdd2 has to come after Samba, or it pulls in ksmbd-tools, which conflicts with that.
DOMAIN_PACKAGES=(samba-ad-dc samba-ad-provision winbind python3-gssapi wsdd2)

# libnss-winbind is only unpacked, since it would add itself to the nsswitch.conf of every guest.
install_domain() {
	install_extra_packages -t trixie-backports "${DOMAIN_PACKAGES[@]}"
	cd "$(mktemp -d)" || return
	apt-get download -t trixie-backports libnss-winbind
	dpkg -x libnss-winbind_*.deb unpacked
	cp -a unpacked/usr/lib/. /usr/lib
}

need_domain() {
	step "installing a domain controller and winbind" "${DOMAIN_PACKAGES[*]}" install_domain
}
