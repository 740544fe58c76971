#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The commands of scripts/lab, inside the lab's root.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=scripts/lab.d/steps.sh
. "$here/steps.sh"
# shellcheck source=scripts/lab.d/kernel.sh
. "$here/kernel.sh"
# shellcheck source=scripts/lab.d/build.sh
. "$here/build.sh"
# shellcheck source=scripts/lab.d/checks.sh
. "$here/checks.sh"
# shellcheck source=scripts/lab.d/clients.sh
. "$here/clients.sh"
# shellcheck source=scripts/lab.d/domain.sh
. "$here/domain.sh"
# shellcheck source=scripts/lab.d/cluster.sh
. "$here/cluster.sh"
# shellcheck source=scripts/lab.d/fuzz.sh
. "$here/fuzz.sh"
# shellcheck source=scripts/lab.d/soak.sh
. "$here/soak.sh"

load_kernel_choice
# shellcheck source=scripts/lab.d/packaging.sh
. "$here/packaging.sh"
export PYTHONPATH=$here CARGO_TARGET_DIR=$BUILD/cargo
# Debug information doubles the build time.
export CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_TEST_DEBUG=false
mkdir -p "$BUILD"

command=$1
shift
[ "$command" = exec ] || need_winbind_library
case $command in
test | pytest | soak | bench) need_domain ;;
esac
case $command in
test | pytest | soak | demo-failover) need_cluster ;;
esac
case $command in
test | pytest | soak) need_clients ;;
esac
case $command in
test | test-install | pytest | conformance | bench | run | shell | demo | demo-failover)
	build </dev/null
	;;
soak) use_soak_kernel; build </dev/null ;;
esac
case $command in
exec) "$@" ;;
build) build "$@" ;;
lint) lint "$@" ;;
format) format ;;
check) check ;;
test) test_all ;;
fuzz) fuzz "$@" ;;
deb) build_debs ;;
patches) build_patches "$@" ;;
docs) build_docs ;;
test-install) test_install "$@" ;;
pytest) guest_tests "$@" ;;
soak) soak "$@" ;;
conformance) PYTHONPATH+=:/src/tools/testing unshare --net python3 -m conformance "$@" ;;
bench)
	need_packages "the library for charts" python3-matplotlib
	PYTHONPATH+=:/src/tools/testing unshare --net python3 -m bench "$@"
	;;
run | shell) unshare --net python3 -m labkit "$command" "$@" ;;
demo) unshare --net python3 -m labkit run <"$here/demo.sh" ;;
demo-failover) PYTHONPATH+=:/src/tools/testing unshare --net python3 -u -m cluster.demo ;;
esac
