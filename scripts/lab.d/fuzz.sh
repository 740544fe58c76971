# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Coverage-guided fuzzing of the parsers. They are safe Rust, so it needs no sanitizer.

FUZZ=(--fuzz-dir tools/testing/fuzz)
CARGO_FUZZ=cargo-fuzz@0.13.1

install_cargo_fuzz() { CARGO_TARGET_DIR=/tmp/cargo cargo install --debug --locked "$CARGO_FUZZ"; }

# fuzz_one SECONDS TARGET
fuzz_one() {
	local log=$BUILD/fuzz/$2.log
	if "$CARGO_TARGET_DIR"/x86_64-unknown-linux-gnu/release/"$2" "$BUILD/fuzz/$2" -timeout=10 \
		-max_total_time="$1" -use_value_profile=1 -artifact_prefix="$BUILD/fuzz/$2-" &>"$log"; then
		echo "$2: $(tail -n 1 "$log"), no fault"
	else
		echo "$2: FAILED; see build/fuzz/$2.log"
		return 1
	fi
}

# fuzz [SECONDS [TARGET...]]: the inputs that it finds stay in build/fuzz for the next run.
fuzz() {
	local seconds=${1:-600} targets=("${@:2}")
	[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz: '$seconds' is no number of seconds"
	step "installing cargo-fuzz" "$CARGO_FUZZ" install_cargo_fuzz
	[ ${#targets[@]} != 0 ] || mapfile -t targets < <(cargo fuzz list "${FUZZ[@]}")
	cargo fuzz build "${FUZZ[@]}" --sanitizer none --features libfuzzer-sys --codegen-units 16
	cargo run --quiet --locked -p fuzz --example seed "$BUILD/fuzz"
	export BUILD && export -f fuzz_one
	printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz_one "$@"' fuzz "$seconds"
}
