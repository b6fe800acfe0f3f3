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
export CMAKE_GENERATOR=Ninja CMAKE_C_COMPILER_LAUNCHER=$root/.ci/cached.sh CMAKE_EXPORT_COMPILE_COMMANDS=ON
export CC=${CC:-cc} # or scikit-build-core names the same compiler otherwise, and misses the cache
export PIP_COMPILE=0 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONDONTWRITEBYTECODE # or each program that a test starts would compile PyTorch's sources
# Threads that spin would take the CPU from the stages that run alongside.
export OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4
export CCACHE_DIR=$out/ccache CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 CFLAGS=-Werror

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# only_on ARCHITECTURE: on another host, the stage has nothing to check.
only_on() { [[ $(uname -m) == "$1" ]] || { echo "This stage runs on $1 only." && exit; }; }

# configure NAME [CMAKE_OPTION...]
configure() { cmake -S "$root" -B "$out/$1" --log-level=WARNING "${@:2}" >/dev/null; }

# build NAME TARGET [CMAKE_OPTION...]
build() {
    configure "$1" "${@:3}"
    cmake --build "$out/$1" --target "$2" --parallel "$cpus" -- --quiet
}

# release NAME TARGET [CMAKE_OPTION...]: the same, after `cache_release`.
release() { cache_release && build "$@"; }

# Compiles the default build once, for all the stages whose own builds then find its objects in the
# compiler cache. Side by side, each would compile them all.
cache_release() { (flock 8 && build release loss-tests) 8>"$out/release.lock"; }

# Options that shorten a build. AVX-512's kernels differ from AVX2's by one header.
lightly=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O1)
without_avx512=("-DLOSS_ISAS=avx2;neon")

# with_flags NAME FLAGS TARGET...: prints the option with which CMake adds a list of flags to those
# targets alone.
with_flags() {
    local target
    for target in "${@:3}"; do
        echo "add_compile_options(\"\$<\$<STREQUAL:\$<TARGET_PROPERTY:NAME>,$target>:$2>\")"
    done >"$out/$1.cmake"
    echo "-DCMAKE_PROJECT_INCLUDE=$out/$1.cmake"
}

# Unpacks the libraries that some stages build, each into $sources/NAME.
sources=$out/sources
fetch_sources() { flock "$out/sources.lock" scripts/debian-source "$sources" sleef check mpfr4 gmp; }

# The instruction sets that this CPU has, by the kernel's account and not the library's.
native_isas() {
    echo scalar
    grep -ow -m1 -e avx2 -e avx512f -e asimd /proc/cpuinfo | sed 's/avx512f/avx512/; s/asimd/neon/'
}

# on_each_isa COMMAND...: runs the tests with each of those or of $ISAS, asserting that it
# was the one in use.
on_each_isa() {
    local isa
    for isa in ${ISAS:-$(native_isas)}; do
        echo "-- $isa"
        LOSS_ISA=$isa LOSS_TEST_EXPECT_ISA=$isa "$@"
    done
}

# conda_env NAME PACKAGE...: an environment in $out/NAME, from conda-forge.
conda_env() {
    command -v micromamba >/dev/null || fail "this stage needs micromamba on the PATH"
    [[ $(cat "$out/$1/packages" 2>/dev/null) == "$*" ]] && return
    rm -rf "${out:?}/$1"
    flock "$out/conda.lock" micromamba create --yes --prefix "$out/$1" --override-channels \
        -c conda-forge "${@:2}" >/dev/null
    echo "$*" >"$out/$1/packages"
}
