find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
  pkg_check_modules(MPFR QUIET IMPORTED_TARGET mpfr)
endif()
if(NOT CHECK_FOUND OR NOT MPFR_FOUND)
  message(STATUS "Not building the tests: install pkg-config, check and libmpfr-dev")
  return()
endif()

# The reference counts on doubles that are rounded as doubles.
if(CMAKE_SIZEOF_VOID_P EQUAL 4 AND processor_family STREQUAL x86)
  add_compile_options(-msse2 -mfpmath=sse)
endif()

include_directories(. ../include ../src ${CHECK_INCLUDE_DIRS})
# Table rows leave out the fields that they do not use.
add_compile_options(-Wno-missing-field-initializers)

# The reference and the harness, which do not need Check. Objects, since references register
# themselves.
file(GLOB_RECURSE reference_sources CONFIGURE_DEPENDS reference/*.c)
list(APPEND reference_sources harness/harness.c)
add_library(loss-reference OBJECT ${reference_sources})
target_link_libraries(loss-reference PUBLIC PkgConfig::MPFR m)

# In any other folder, test_*.c holds tests, and the rest is what they share with the fuzzer.
file(GLOB topics CONFIGURE_DEPENDS */test_*.c)
file(GLOB simd_topics CONFIGURE_DEPENDS simd/test_*.c)
list(REMOVE_ITEM topics ${simd_topics})
if(WIN32) # which has no limit on the address space
  list(FILTER topics EXCLUDE REGEX test_exhaustion)
endif()
file(GLOB models RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*.c)
list(FILTER models EXCLUDE REGEX "^(accuracy|fuzz|harness|packaging|reference|simd)/|/test_")
add_library(loss-models STATIC ${models} harness/suite.c harness/trial.c)
target_link_libraries(loss-models PRIVATE PkgConfig::MPFR)

# It links the library's own objects, to reach the probe of core/routes.h, which is not exported.
get_target_property(kernel_objects loss SOURCES)
list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
add_executable(loss-tests harness/main.c ${topics} $<TARGET_OBJECTS:loss> ${kernel_objects})
add_dependencies(loss-tests loss)
target_compile_definitions(loss-tests PRIVATE $<$<BOOL:${LOSS_INLINE_EXP}>:LOSS_INLINE_EXP>)
target_link_libraries(loss-tests PRIVATE
  loss-models loss-reference ${sleef_library} PkgConfig::CHECK Threads::Threads)

# The manual's page of losses is compiled in, since an emulated machine has no source tree.
file(READ ../docs/losses.md page HEX)
string(REGEX REPLACE ".." "'\\\\x\\0'," page "${page}")
file(CONFIGURE OUTPUT losses_page.h CONTENT "${page}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../docs/losses.md)
target_include_directories(loss-tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

foreach(isa IN LISTS loss_isas)
  add_test(NAME ${isa} COMMAND loss-tests)
  set_tests_properties(${isa} PROPERTIES ENVIRONMENT LOSS_ISA=${isa} SKIP_RETURN_CODE 77)

  # The tests of the vector vocabulary are compiled as the kernels are.
  foreach(variant loss_${isa}_f32 loss_${isa}_f64)
    add_library(${variant}_tests OBJECT ${simd_topics})
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
      set_property(TARGET ${variant}_tests PROPERTY ${property}
                   $<TARGET_PROPERTY:${variant}_kernels,${property}>)
    endforeach()
    target_compile_definitions(${variant}_tests PRIVATE TESTED_ISA="${isa}")
    target_include_directories(${variant}_tests PRIVATE . ${CHECK_INCLUDE_DIRS})
    target_link_libraries(${variant}_tests PRIVATE ${sleef_target})
    target_link_libraries(loss-tests PRIVATE ${variant}_tests)
  endforeach()
endforeach()

# The library's own objects, with a switch in place of its choice of an instruction set.
add_library(loss-switched STATIC EXCLUDE_FROM_ALL harness/isa_switch.c ${kernel_objects}
            "$<FILTER:$<TARGET_OBJECTS:loss>,EXCLUDE,/dispatch[.]c[.]o$>")
target_link_libraries(loss-switched PRIVATE ${sleef_library} m Threads::Threads)

# Needs Clang. With -fsanitize=fuzzer-no-link in CFLAGS, the library's coverage guides it.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
add_executable(loss-fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(loss-fuzz PRIVATE loss-models loss-reference loss-switched -fsanitize=fuzzer)
target_compile_options(loss-reference PUBLIC $<$<C_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)

# For this machine's CPU only: its loops over all floats have to be vectorised.
file(GLOB accuracy_sources CONFIGURE_DEPENDS accuracy/*.c)
add_executable(loss-accuracy EXCLUDE_FROM_ALL ${accuracy_sources} ${reference_sources})
target_link_libraries(loss-accuracy PRIVATE loss-switched PkgConfig::MPFR)
target_compile_options(loss-accuracy PRIVATE -fno-math-errno -fno-trapping-math
                       $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
