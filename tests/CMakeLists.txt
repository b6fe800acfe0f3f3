find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
  pkg_check_modules(MPFR QUIET IMPORTED_TARGET mpfr)
endif()
if(NOT CHECK_FOUND OR NOT MPFR_FOUND)
  message(STATUS "Not building the tests: install pkg-config, check and libmpfr-dev")
  return()
endif()

# The reference and the harness, which do not need Check. Objects, since references register
# themselves.
file(GLOB_RECURSE reference_sources CONFIGURE_DEPENDS reference/*.c)
add_library(loss-reference OBJECT ${reference_sources} harness/harness.c)
target_include_directories(loss-reference PUBLIC . ../include ../src)
target_link_libraries(loss-reference PUBLIC PkgConfig::MPFR m)
# Table rows leave out the fields that they do not use.
target_compile_options(loss-reference PUBLIC -Wno-missing-field-initializers)

# In any other folder, test_*.c holds tests, and the rest is what they share with the fuzzer.
file(GLOB topics CONFIGURE_DEPENDS */test_*.c)
file(GLOB models RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*.c)
list(FILTER models EXCLUDE REGEX "^(accuracy|fuzz|harness|packaging|reference|simd)/|/test_")
add_library(loss-models STATIC ${models})
target_include_directories(loss-models PRIVATE . ../include ../src ${CHECK_INCLUDE_DIRS})
target_compile_options(loss-models PRIVATE -Wno-missing-field-initializers)
target_link_libraries(loss-models PRIVATE PkgConfig::MPFR)

add_executable(loss-tests harness/suite.c ${topics})
target_link_libraries(loss-tests PRIVATE
  loss-models loss-reference loss PkgConfig::CHECK Threads::Threads)

set(isas scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND isas avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  list(APPEND isas neon)
endif()
foreach(isa IN LISTS isas)
  add_test(NAME ${isa} COMMAND loss-tests)
  set_tests_properties(${isa} PROPERTIES ENVIRONMENT LOSS_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()

# The library's own objects, with a switch in place of its choice of an instruction set.
get_target_property(kernel_objects loss SOURCES)
list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
add_library(loss-switched STATIC EXCLUDE_FROM_ALL harness/isa_switch.c ${kernel_objects}
            "$<FILTER:$<TARGET_OBJECTS:loss>,EXCLUDE,/dispatch[.]c[.]o$>")
target_include_directories(loss-switched PRIVATE ../include ../src)
target_link_libraries(loss-switched PRIVATE SLEEF::sleef m Threads::Threads)

# Needs Clang. With -fsanitize=fuzzer-no-link in CFLAGS, the library's coverage guides it.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
add_executable(loss-fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
target_include_directories(loss-fuzz PRIVATE ${CHECK_INCLUDE_DIRS})
target_link_libraries(loss-fuzz PRIVATE loss-models loss-reference loss-switched -fsanitize=fuzzer)
target_compile_options(loss-reference PUBLIC $<$<C_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)

# For this machine's CPU only: its loops over all floats have to be vectorised.
file(GLOB accuracy_sources CONFIGURE_DEPENDS accuracy/*.c)
add_executable(loss-accuracy EXCLUDE_FROM_ALL ${accuracy_sources})
target_link_libraries(loss-accuracy PRIVATE loss-reference loss-switched)
target_compile_options(loss-accuracy PRIVATE -fno-math-errno -fno-trapping-math
                       $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
