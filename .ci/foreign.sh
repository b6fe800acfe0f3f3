# shellcheck shell=bash disable=SC2034
# Sourced by the stages for a system other than Debian's, whose tests need Check and MPFR built for it.
# shellcheck source=.ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# test_libraries NAME CMAKE_OPTION...: builds the two with that toolchain, and shows them to pkg-config.
test_libraries() {
    local prefix=$out/$1-libraries source
    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
    fetch_sources
    [[ -f $PKG_CONFIG_LIBDIR/mpfr.pc ]] && return
    for source in "$sources/check" "$root/.ci/mpfr"; do
        CFLAGS=-w cmake -S "$source" -B "$scratch/${source##*/}" --log-level=ERROR -Wno-dev \
            --no-warn-unused-cli -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib \
            -DBUILD_TESTING=OFF -DSOURCES="$sources" "${@:2}" >/dev/null
        cmake --build "$scratch/${source##*/}" --parallel "$cpus" -- --quiet
        cmake --install "$scratch/${source##*/}" >/dev/null
    done
    rm -f "$prefix"/lib/libcheck*.{so*,dll.a} # so that the tests link the static one
}
