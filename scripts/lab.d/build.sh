# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds the module and the tools, and lays out what a guest gets installed.

BUILD=/src/build

# make_module OUTPUT [MAKE-ARG...]: a warning of any tool is an error.
make_module() {
	local output=$1 status=0
	shift
	mkdir -p "$output"
	make -s -C /src modules -j"$(nproc)" KDIR="$KDIR" KERNELRELEASE="$RELEASE" MO="$output" \
		CONFIG_DEBUG_INFO_BTF_MODULES= KRUSTFLAGS="-Cdebuginfo=0 ${KRUSTFLAGS:-}" "$@" \
		>"$output/log" 2>&1 || status=$?
	cat "$output/log" >&2
	[ $status = 0 ] || die "the module does not build"
	! grep -qi 'warning' "$output/log" || {
		find "$output" -name '*.o' -delete
		die "the module builds with warnings"
	}
}

# depmod takes long, and its result changes only with the module's dependencies.
install_module() {
	local module=$1 destination=$2/usr/lib/modules/$RELEASE index base
	index=$STATE/linux/$RELEASE/index-$(modinfo -F depends "$module" | sha256sum | cut -c1-12)
	if [ ! -d "$index" ]; then
		base=$(mktemp -d -p "$STATE")
		mkdir -p "$base/lib/modules" "$base/index"
		cp -as "/usr/lib/modules/$RELEASE" "$base/lib/modules"
		rm "$base/lib/modules/$RELEASE"/modules.*
		cp "/usr/lib/modules/$RELEASE"/modules.{order,builtin*} "$base/lib/modules/$RELEASE"
		install -D -t "$base/lib/modules/$RELEASE/updates" "$module"
		depmod -b "$base" "$RELEASE"
		cp "$base/lib/modules/$RELEASE"/modules.dep{,.bin} "$base/index"
		mv -T "$base/index" "$index" || true # Another checkout may have won the race.
		rm -rf "$base"
	fi
	mkdir -p "$destination/updates"
	strip --strip-debug -o "$destination/updates/rsmbd.ko" "$module"
	cp "$index"/* "$destination"
}

build() {
	local install=$BUILD/install-$RELEASE module=$BUILD/module-$RELEASE makefile
	(
		flock 9
		[ -d "$install" ] || say "building the module and the tools"
		make_module "$module" "$@"
		cargo build --quiet --locked -p rsmbctl
		rm -rf "$install"
		mkdir -p "$install/usr/sbin"
		install_module "$module/rsmbd.ko" "$install"
		install -s "$CARGO_TARGET_DIR/debug/rsmbctl" "$install/usr/sbin"
		make -s -C /src/tools/rsmbctl O="$BUILD/rsmbctl" DESTDIR="$install" PREFIX=/usr install-programs
		gcc -O2 -D_GNU_SOURCE -Wall -Wextra -Werror -o "$install/agent" /src/scripts/lab.d/labkit/agent.c
		# Test tools in C.
		for makefile in /src/tools/testing/{*,*/*}/Makefile; do
			[ ! -e "$makefile" ] ||
				make -s -C "${makefile%/*}" O="$BUILD${makefile%/*}" DESTDIR="$install" install
		done
	) 9>"$BUILD/lock"
}
