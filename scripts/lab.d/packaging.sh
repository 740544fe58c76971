# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Packages, patches, the manual and their tests. What they need is set up only when they run, and
# none of it is a kernel, a module or a service of the lab's other guests.

PACKAGING=$STATE/packaging
PACKAGING_TOOLS=(debhelper dh-dkms gcc-aarch64-linux-gnu lintian mmdebstrap python3-git
	python3-ply python3-sphinx)
# Linux as its maintainers released it, in a git repository, and a system with nothing of ours.
MAINLINE=$PACKAGING/linux-${VERSION%%-*}
CLEAN_ROOT=$PACKAGING/debian-$RELEASE
export PACKAGING MAINLINE CLEAN_ROOT

# linux-source has Debian's patches applied; the source package holds the original archive.
fetch_mainline() {
	local work=$PACKAGING/download options
	rm -rf "$work" "$MAINLINE"
	mkdir -p "$work/lists/partial" "$MAINLINE"
	cd "$work" || return
	sed 's/^deb /deb-src /' /etc/apt/sources.list.d/backports.list >sources.list
	options=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
		-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
	apt-get "${options[@]}" update
	apt-get "${options[@]}" source --download-only --only-source "linux=$VERSION"
	xz -dcT0 linux_*.orig.tar.xz | tar -x -C "$MAINLINE" --strip-components=1
	cd "$MAINLINE" || return
	rm -rf "$work"
	git init -q -b main
	git config core.compression 0
	git config gc.auto 0
	git add --force .
	git -c user.name=lab -c user.email=lab@localhost commit -qm "Linux ${VERSION%%-*}"
	git tag base
}

create_clean_root() {
	rm -rf --one-file-system "$CLEAN_ROOT"
	mkdir -p "$PACKAGING"
	cat /etc/apt/sources.list /etc/apt/sources.list.d/backports.list |
		mmdebstrap --variant=apt --dpkgopt=force-unsafe-io --skip=cleanup/apt/lists \
			--aptopt=/etc/apt/apt.conf.d/99mmdebstrap \
			--include=ca-certificates,iproute2,kmod,mount,passwd,systemd-sysv \
			--include="linux-binary-unsigned-$RELEASE,linux-modules-$RELEASE" \
			trixie "$CLEAN_ROOT" -
}

need_packaging_tools() { need_packages "tools for packaging" "${PACKAGING_TOOLS[@]}"; }

need_mainline() { step "fetching Linux ${VERSION%%-*}" "$VERSION" fetch_mainline; }

need_clean_root() { step "creating a clean Debian system" "$RELEASE" create_clean_root; }

# copy_checkout DIRECTORY: the files that git would track, whether or not /src is a repository here.
copy_checkout() {
	local empty
	empty=$(mktemp -d -p /run)
	git init -q --bare "$empty"
	rm -rf "$1"
	mkdir -p "$1"
	git -C /src --git-dir="$empty" --work-tree=/src ls-files -z --others --exclude-standard |
		tar -c -C /src --null -T - | tar -x -C "$1" --no-same-owner
}

hand_over_dist() { chown -R --reference=/src /src/dist; }

build_debs() {
	local work=$BUILD/deb
	need_packaging_tools
	say "building the packages"
	rm -rf "$work"
	copy_checkout "$work/rsmbd"
	(cd "$work/rsmbd" && dpkg-buildpackage --build=binary --no-sign) >"$work/log" 2>&1 || {
		tail -n 30 "$work/log" >&2
		die "the packages do not build. The whole log is build/deb/log."
	}
	lintian --allow-root --fail-on error "$work"/*.changes
	mkdir -p /src/dist
	rm -f /src/dist/*.deb
	cp "$work"/{rsmbd-dkms,rsmbctl}_*.deb /src/dist
	hand_over_dist
	ls dist/*.deb
}

build_patches() {
	need_mainline
	git -C "$MAINLINE" reset -q --hard base
	scripts/export-patches "$MAINLINE" "$@"
	hand_over_dist
}

build_docs() {
	need_packaging_tools
	sphinx-build --quiet --fail-on-warning --fresh-env Documentation "$BUILD/html"
}

test_install() {
	need_packaging_tools
	need_mainline
	need_clean_root
	copy_checkout "$BUILD/checkout"
	[ -s "$STATE/kernel-7.2" ] || KERNEL=7.2 CHOICE=$STATE/kernel-7.2 choose_kernel
	guest_tests -o testpaths=tools/testing/install -o timeout=0 --verbose "$@"
}
