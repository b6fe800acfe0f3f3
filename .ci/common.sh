# shellcheck shell=bash disable=SC2034
# Sourced by every stage. Each stage builds in directories of its own under build-ci/, so that it can
# run alone or beside any other; the compiler cache spares it what another has already compiled.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/packages.sh

root=$PWD
out=$root/build-ci
cpus=$(nproc)
mkdir -p "$out"
scratch=$(mktemp -d) # outside the checkout
trap 'rm -rf "$scratch"' EXIT

need "${essentials[@]}" ninja-build ccache pkg-config check libmpfr-dev
export CMAKE_GENERATOR=Ninja CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_EXPORT_COMPILE_COMMANDS=ON
export CC=${CC:-cc} # or scikit-build-core names the same compiler otherwise, and misses the cache
export CCACHE_DIR=$out/ccache CCACHE_NOHASHDIR=1 CFLAGS=-Werror

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# configure NAME [CMAKE_OPTION...]
configure() { cmake -S "$root" -B "$out/$1" --log-level=WARNING "${@:2}" >/dev/null; }

# build NAME TARGET [CMAKE_OPTION...]
build() {
    configure "$1" "${@:3}"
    cmake --build "$out/$1" --target "$2" --parallel "$cpus" -- --quiet
}

# The instruction sets that this CPU has, by the kernel's account and not the library's.
native_isas() {
    echo scalar
    grep -ow -m1 -e avx2 -e avx512f -e asimd /proc/cpuinfo | sed 's/avx512f/avx512/; s/asimd/neon/'
}

# on_each_isa COMMAND...: runs the tests with each of those, asserting that it was the one in use.
on_each_isa() {
    local isa
    for isa in $(native_isas); do
        echo "-- $isa"
        LOSS_ISA=$isa LOSS_TEST_EXPECT_ISA=$isa "$@"
    done
}

# conda_env NAME PACKAGE...: an environment in $out/NAME, from conda-forge.
conda_env() {
    command -v micromamba >/dev/null || fail "this stage needs micromamba on the PATH"
    [[ $(cat "$out/$1/packages" 2>/dev/null) == "$*" ]] && return
    rm -rf "${out:?}/$1"
    micromamba create --yes --prefix "$out/$1" --override-channels -c conda-forge "${@:2}" >/dev/null
    echo "$*" >"$out/$1/packages"
}
