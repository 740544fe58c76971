# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the lab needs to run a cluster. A guest starts none of it unless its test enables the units.

# ocf-tester needs xmllint.
CLUSTER_PACKAGES=(corosync crmsh libxml2-utils pacemaker pacemaker-cli-utils resource-agents)

# The resource agents bring gawk, which would otherwise become the awk of every guest.
install_cluster() {
	update-alternatives --set awk "$(readlink -f /usr/bin/awk)"
	install_extra_packages "${CLUSTER_PACKAGES[@]}"
}

need_cluster() { step "installing Pacemaker and Corosync" "${CLUSTER_PACKAGES[*]}" install_cluster; }
