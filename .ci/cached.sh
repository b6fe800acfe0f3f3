#!/bin/sh
# The compiler cache, with paths relative to the build directory, where CMake writes unity sources.
CCACHE_BASEDIR=$PWD exec ccache "$@"
