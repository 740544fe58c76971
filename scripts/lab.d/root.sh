# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The lab's Debian 13 root: creating it on the host, and entering it.

ROOT=$RSMBD_LAB/root
STATE=$ROOT/lab
# The variables that cross into the lab.
PASSED=(KERNEL RSMBD_LAB RSMBD_LAB_ACCEL RSMBD_LAB_CPUS RSMBD_LAB_MEMORY RSMBD_LAB_CMDLINE
	RSMBD_LAB_SEEDS RSMBD_LAB_TIMEOUT TERM CI http_proxy https_proxy no_proxy PIP_INDEX_URL)

become_root() {
	[ "$(id -u)" != 0 ] || return 0
	say "needs root to create a Debian root in $RSMBD_LAB, chroot into it and give its"
	say "guests a private network. No module is loaded into this machine's kernel."
	exec sudo --preserve-env="$(IFS=,; echo "${PASSED[*]}")" "$SOURCE/scripts/lab" "$@"
}

install_bootstrap_tool() {
	if command -v mmdebstrap >/dev/null && [ -e /usr/share/keyrings/debian-archive-keyring.gpg ]; then
		return
	fi
	command -v apt-get >/dev/null || die "install mmdebstrap and Debian's archive keyring, then run again"
	apt-get update || true # One broken third-party source must not stop the install.
	DEBIAN_FRONTEND=noninteractive apt-get install -y mmdebstrap debian-archive-keyring
}

bootstrap() {
	local fresh=$RSMBD_LAB/bootstrap mirror
	install_bootstrap_tool
	rm -rf --one-file-system "$fresh"
	unshare --mount mmdebstrap --variant=apt --include=ca-certificates,mount \
		--aptopt="$(apt-config dump | grep -iE '^Acquire::(https?::Proxy|Check-)' || echo '#')" \
		--dpkgopt=force-unsafe-io trixie "$fresh"
	mirror=$(awk '$1 == "deb" && / trixie / { print $(NF - 2); exit }' "$fresh/etc/apt/sources.list")
	echo "deb $mirror trixie-backports main" >"$fresh/etc/apt/sources.list.d/backports.list"
	printf '#!/bin/sh\nexit 101\n' >"$fresh/usr/sbin/policy-rc.d"
	chmod +x "$fresh/usr/sbin/policy-rc.d"
	cp -al --remove-destination "$fresh/." "$ROOT"
	rm -rf --one-file-system "$fresh"
}

# Name servers and trusted certificates follow the host, which may be behind a proxy.
copy_host_settings() {
	local from to
	while read -r from to; do
		[ ! -r "$from" ] || cmp -s "$from" "$ROOT$to" || install -D -m 644 "$from" "$ROOT$to"
	done <<-END
		/etc/resolv.conf /etc/resolv.conf
		/etc/ssl/certs/ca-certificates.crt /lab/host-certificates.crt
	END
}

set_up() {
	mkdir -p "$STATE"
	(
		flock 9
		if [ ! -d "$STATE/done" ]; then
			say "first run: installs mmdebstrap on this machine if it is missing, and into"
			say "$RSMBD_LAB (about 6 GB) Debian 13 with its Linux kernel, compilers,"
			say "QEMU and SMB clients. Deleting that directory removes all of the latter."
		fi
		step "creating a Debian 13 root" trixie bootstrap
		copy_host_settings
		enter /src/scripts/lab.d/provision.sh </dev/null
	) 9>"$RSMBD_LAB/lock"
}

# enter COMMAND...: runs it in the lab, with the checkout at /src. Whatever it
# leaves running ends with it, since it has a PID namespace of its own.
enter() {
	local name environment=(HOME=/root LANG=C.UTF-8 CARGO_HOME=/lab/cargo
		PATH=/usr/sbin:/usr/bin:/lab/venv/bin PYTHONDONTWRITEBYTECODE=1
		SSL_CERT_FILE=/lab/host-certificates.crt CARGO_HTTP_CAINFO=/lab/host-certificates.crt
		PIP_CERT=/lab/host-certificates.crt)
	for name in "${PASSED[@]}"; do
		[ -z "${!name:-}" ] || environment+=("$name=${!name}")
	done
	mkdir -p "$ROOT/src" "$ROOT/guest-root" "$ROOT/.host"
	# shellcheck disable=SC2016 # Expanded by the inner shell.
	unshare --mount --pid --fork --kill-child bash -ec '
		root=$1 source=$2
		shift 2
		mount --bind "$root" "$root"
		mount --bind -o ro "$root" "$root/guest-root"
		mount --bind "$source" "$root/src"
		mount --rbind /dev "$root/dev"
		mount -t proc proc "$root/proc"
		mount -t sysfs sysfs "$root/sys"
		mount -t tmpfs tmpfs "$root/run"
		mount -t tmpfs tmpfs "$root/tmp"
		cd "$root"
		pivot_root . .host
		/usr/bin/umount -l /.host
		cd /src
		/usr/bin/env -i "$@" <&0 &
		wait $!' lab "$ROOT" "$SOURCE" "${environment[@]}" "$@"
}
