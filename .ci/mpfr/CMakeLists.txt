# MPFR on mini-gmp, for the tests on a system that Debian has no libraries for. Their own
# builds of MPFR and GMP take several times as long. SOURCES has the trees mpfr4 and gmp.
cmake_minimum_required(VERSION 3.21)
project(mpfr C)

set(src ${SOURCES}/mpfr4/src)
set(mini_gmp ${SOURCES}/gmp/mini-gmp)
file(GLOB sources ${src}/*.c)
# Files that others include, and what a reference has no use for: text, random numbers and the like.
list(FILTER sources EXCLUDE REGEX "/(jyn_asympt|round_raw_generic|add1sp1_extracted|sub1sp1_extracted|\
mul_1_extracted|[^/]*(print|rand|_str|strto|fpif|dump|logging|d64|d128|float128|_ld|_[su]j|buildopt|\
zeta|gamma|jn|yn|/ai|li2)[^/]*)\\.c$")
configure_file(${src}/mparam_h.in mparam.h COPYONLY)
add_library(mpfr STATIC ${sources} ${mini_gmp}/mini-gmp.c)
target_include_directories(mpfr PRIVATE ${src} ${mini_gmp} ${PROJECT_BINARY_DIR})

# What clients of mpfr.h need before it. A limb is a long.
file(CONFIGURE OUTPUT mpfr-on-mini-gmp.h CONTENT [[
#define MPFR_USE_MINI_GMP 1
#define GMP_NUMB_BITS __LONG_WIDTH__
]])
target_compile_options(mpfr PRIVATE -O1 -w -include ${PROJECT_BINARY_DIR}/mpfr-on-mini-gmp.h)
target_compile_definitions(mpfr PRIVATE HAVE_STDINT_H HAVE_STDARG HAVE_ALLOCA HAVE_LITTLE_ENDIAN
  HAVE_DOUBLE_IEEE_LITTLE_ENDIAN HAVE_LONG_LONG HAVE_SUBNORM_DBL HAVE_SIGNEDZ MPFR_USE_THREAD_SAFE
  MPFR_USE_C11_THREAD_SAFE MPFR_LONG_WITHIN_LIMB)

file(READ ${PROJECT_BINARY_DIR}/mpfr-on-mini-gmp.h settings)
file(READ ${src}/mpfr.h header)
file(WRITE ${PROJECT_BINARY_DIR}/installed/mpfr.h "#pragma once\n${settings}"
     "typedef long gmp_randstate_t[1];\n" "${header}")
file(CONFIGURE OUTPUT mpfr.pc @ONLY CONTENT [[
Name: mpfr
Description: MPFR on mini-gmp
Version: 4
Cflags: -I@CMAKE_INSTALL_PREFIX@/include
Libs: -L@CMAKE_INSTALL_PREFIX@/lib -lmpfr
]])
install(TARGETS mpfr DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/installed/mpfr.h ${mini_gmp}/mini-gmp.h DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/mpfr.pc DESTINATION lib/pkgconfig)
