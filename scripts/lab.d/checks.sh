# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The linters and the test runs.

CRATE_ROOTS=(rust/rsmbd.rs rust/{kapi/kapi,store/store,transport/transport,server/server}.rs)

format() {
	rustfmt "${CRATE_ROOTS[@]}"
	cargo fmt --all
	ruff check --quiet --select I --fix
	ruff format --quiet
}

lint_format() {
	rustfmt --check "${CRATE_ROOTS[@]}"
	cargo fmt --all --check
	ruff format --check --quiet
}

# Clippy looks at both configurations, since each leaves out code of the other. The quick
# build inlines little, which leaves symbols too long for objtool; the real one is checked by it.
lint_module() {
	local rdma
	for rdma in y n; do
		KRUSTFLAGS="-Dwarnings -Copt-level=1" \
			make_module "$BUILD/clippy-$rdma-$RELEASE" CLIPPY=1 CONFIG_RSMBD_SMBDIRECT=$rdma \
			objtool=true
	done
}

lint_cargo() {
	cargo clippy --quiet --locked -p rsmbctl -- -D warnings
	cargo clippy --quiet --locked --workspace --all-targets --all-features -- -D warnings
}

lint_shell() {
	grep -rlE '^(#!/bin/(ba)?sh|# shellcheck shell=)' .ci debian/restart-after-upgrade scripts tools \
		--exclude-dir=target |
		xargs shellcheck -x
}

lint_python() {
	ruff check --quiet
	mypy
}

lint_layers() { scripts/check-layers; }

lint_generated() { scripts/generate-netlink --check; }

lint() {
	local part
	[ $# != 0 ] || set -- format shell python generated layers cargo module
	for part; do
		say "lint: $part"
		"lint_$part"
	done
}

guest_tests() { unshare --net python3 -m pytest "$@"; }

check() {
	lint
	cargo test --quiet --locked --workspace
	build </dev/null
	guest_tests --quiet tools/testing/guest/test_smoke.py
}

# Runs everything, whatever fails, and ends with the sum of all runners' counts.
test_all() {
	local status=0 log=$BUILD/test.log torture=tools/testing/guest/test_conformance.py
	cargo test --quiet --locked --workspace --no-fail-fast 2>&1 | tee "$log" || status=1
	# smbtorture has time limits of its own, which it misses beside other guests.
	guest_tests $torture 2>&1 | tee -a "$log" || status=1
	guest_tests --ignore=$torture --numprocesses=3 --dist=loadfile 2>&1 | tee -a "$log" || status=1
	grep -E '^test result: |^=+ .* in [0-9.]+s' "$log" | tr ';,' '  ' | awk -v status=$status '
		{ for (i = 2; i <= NF; i++) count[$i] += $(i - 1) }
		END {
			failed = count["failed"] + count["error"] + count["errors"]
			skipped = count["skipped"] + count["ignored"]
			printf "%d passed, %d failed", count["passed"], failed ? failed : status
			print skipped ? ", " skipped " skipped" : ""
		}'
	return $status
}
