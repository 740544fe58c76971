# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernel that checks itself: the lab's Linux, built from soak.config.

SOAK_CONFIG=/src/scripts/lab.d/soak.config

build_soak_kernel() {
	local make=(make -C "$KSRC" O="$KDIR" KERNELRELEASE="$RELEASE" -j"$(nproc)")
	mkdir -p "$KDIR"
	"${make[@]}" KCONFIG_ALLCONFIG=$SOAK_CONFIG allnoconfig
	if grep ^CONFIG $SOAK_CONFIG | grep -vxFf "$KDIR/.config"; then
		die "this kernel does not take the options above"
	fi
	"${make[@]}" bzImage modules
	rm -rf "/usr/lib/modules/$RELEASE" "$STATE/linux/$RELEASE"/index-*
	"${make[@]}" modules_install
	cp "$KDIR/arch/x86/boot/bzImage" "/usr/lib/modules/$RELEASE/vmlinuz.unsigned"
}

use_soak_kernel() {
	# KASAN with Rust needs clang.
	export LLVM=1
	# They run only in a guest that is booted with kunit.enable=1.
	export CONFIG_RSMBD_KUNIT_TEST=y
	RELEASE=${RELEASE%%+*}-soak
	KDIR=$STATE/linux/$RELEASE/build
	need_packages "clang" clang lld llvm
	step "building Linux $RELEASE" "$RELEASE $(cat $SOAK_CONFIG) $(describe_mends)" build_soak_kernel
}

# kmemleak nearly triples a guest's time, so it watches only the protocol, the limits and the faults.
soak() {
	[ $# = 0 ] || { guest_tests "$@"; return; }
	# The checks make guests slow, so that more of them than cores would only run into time limits.
	local pytest=(guest_tests --numprocesses=2 --dist=loadfile) status=0 mode
	local watched=(tools/testing/guest/test_{allocation_failures,conformance,limits,overload}.py
		tools/testing/guest/test_{protocol_*,storage_faults,stress,windows_{placement,transport_faults,wire}}.py)
	"${pytest[@]}" "${watched[@]}" || status=1
	RSMBD_LAB_CMDLINE="${RSMBD_LAB_CMDLINE:-} kmemleak=off" "${pytest[@]}" "${watched[@]/#/--ignore=}" || status=1
	local rdma=(tools/testing/guest/test_{cifs,lent_pages,rdma_devices}.py
		tools/testing/guest/test_windows_{channels,placement,transport_faults}.py)
	for mode in bounce iommu; do
		RSMBD_LAB_CMDLINE="${RSMBD_LAB_CMDLINE:-} kmemleak=off" "${pytest[@]}" --dma=$mode "${rdma[@]}" || status=1
	done
	return $status
}
