# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Resumable set-up steps with progress, for both sides of the lab's chroot.

say() { echo "lab: $*" >&2; }
die() {
	say "$*"
	exit 1
}

# step TITLE KEY COMMAND...: runs COMMAND unless it once succeeded with this KEY.
step() {
	local title=$1 key=$2 name=$3 stamp log started=$SECONDS pid
	shift 2
	stamp=$STATE/done/$name-$(sha256sum <<<"$key" | cut -c1-12)
	log=$STATE/log/$name.log
	[ ! -e "$stamp" ] || return 0
	mkdir -p "$STATE/done" "$STATE/log"
	say "$title"
	"$@" >"$log" 2>&1 </dev/null &
	pid=$!
	until timeout 30 tail --pid=$pid -s 0.2 -f /dev/null; do
		say "  $title: $((SECONDS - started)) s"
	done
	if ! wait $pid; then
		tail -n 30 "$log" >&2
		die "failed: $title. The whole log is $RSMBD_LAB/root/lab/log/$name.log; run again to resume."
	fi
	touch "$stamp"
}

install_extra_packages() {
	dpkg --configure -a
	apt-get update
	DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
	apt-get clean
}

# need_packages PURPOSE PACKAGE...: inside the lab, for what only some commands use.
need_packages() { step "installing $1" "${*:2}" install_extra_packages "${@:2}"; }
