# shellcheck shell=bash disable=SC2034
# Sourced by the stages that run under AddressSanitizer and UndefinedBehaviorSanitizer. They share
# their flags, and so the compiler cache's objects.
# shellcheck source=.ci/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

need clang libclang-rt-dev llvm
CC=clang
CFLAGS+=" -O0 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
# With the sanitizers' checks in it, the library takes far longer to optimise than to test.
sanitized=(-DCMAKE_BUILD_TYPE=None -ULOSS_ISAS
    "$(with_flags "${0##*/}" "-O2;-fsanitize-ignorelist=$root/.ci/unsanitized.txt" loss-reference)")
if [[ -z ${SANITIZE_AVX512-} ]]; then
    sanitized+=("${without_avx512[@]}")
    ISAS=$(native_isas | grep -vx avx512)
fi
