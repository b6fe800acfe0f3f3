# shellcheck shell=bash disable=SC2034
# Sourced by the stages that build for a given architecture, which may not be the host's.
# shellcheck source=.ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# unpack DIRECTORY APT_PATTERN...: unpacks packages of $debian_arch there, unless that has been done.
# The package lists are private, so the system does not gain an architecture.
unpack() {
    [[ -d $1 ]] && return
    local work package
    work=$(mktemp -d -p "$scratch")
    mkdir -p "$work/lists/partial"
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work"
        -o Dir::State::Status=/dev/null -o APT::Sandbox::User=root
        -o "APT::Architecture=$debian_arch" -o "APT::Architectures=$debian_arch")
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download "${@:2}")
    for package in "$work"/*.deb; do dpkg -x "$package" "$work/root"; done
    mv "$work/root" "$1"
}

# target NAME x86_64|aarch64|i686: sets `toolchain` to CMake's options for that architecture, and `qemu`
# to the command that runs its programs.
target() {
    local arch=$2 triplet=$2-linux-gnu sysroot=$out/$1-sysroot
    local -A debian=([x86_64]=amd64 [aarch64]=arm64 [i686]=i386)
    debian_arch=${debian[$arch]}
    need qemu-user
    toolchain=()
    # QEMU 7.2 aborts when the forked child of a threaded process starts a thread.
    qemu=("qemu-${arch/i686/i386}" -E CK_EXCLUDE_TAGS=the_pool_works_after_fork -E CK_DEFAULT_TIMEOUT=0)
    [[ $arch == "$(uname -m)" ]] && return

    need "gcc-${triplet/_/-}" "libc6-dev-$debian_arch-cross"
    unpack "$sysroot" libsleef-dev libsleef3 check libsubunit-dev libsubunit0 \
        libmpfr-dev libmpfr6 libgmp-dev libgmp10
    local libdir=$sysroot/usr/lib/${triplet/i686/i386}
    toolchain=(--toolchain "$root/.ci/cross.cmake")
    export CROSS_ARCH=$arch PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=$libdir/pkgconfig
    qemu+=(-L "/usr/$triplet" -E "LD_LIBRARY_PATH=$libdir:/usr/$triplet/lib")
}
