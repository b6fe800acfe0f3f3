# Generates SLEEF's inline headers from the source tree LOSS_SLEEF_SOURCE, by SLEEF's own build, and
# defines the target loss_inline_sleef on them.

include(ExternalProject)

if(NOT EXISTS ${LOSS_SLEEF_SOURCE}/src/libm/sleefinline_header.h.org)
  message(FATAL_ERROR "LOSS_SLEEF_SOURCE is ${LOSS_SLEEF_SOURCE}, which is no source tree of SLEEF")
endif()

function(loss_build_sleef name)
  set(unused SSE2 SSE4 AVX FMA4 SVE OPENMP)
  list(TRANSFORM unused REPLACE ".+" "-DSLEEF_DISABLE_\\0=ON")
  ExternalProject_Add(${name}
    SOURCE_DIR ${LOSS_SLEEF_SOURCE}
    BINARY_DIR ${PROJECT_BINARY_DIR}/${name}
    CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS= -DSLEEF_BUILD_INLINE_HEADERS=ON
               -DSLEEF_BUILD_TESTS=OFF -DSLEEF_BUILD_GNUABI_LIBS=OFF ${unused} ${ARGN}
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target inline_headers_util
    INSTALL_COMMAND ""
    LOG_CONFIGURE ON LOG_BUILD ON LOG_OUTPUT_ON_FAILURE ON)
endfunction()

# The headers depend on the processor alone, and the programs that write them run on this machine.
find_program(LOSS_HOST_C_COMPILER NAMES cc gcc clang NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(headers sleef-host)
loss_build_sleef(sleef-host -DCMAKE_C_COMPILER=${LOSS_HOST_C_COMPILER})
loss_processor_family(${CMAKE_HOST_SYSTEM_PROCESSOR} host_family)
if(NOT host_family STREQUAL processor_family)
  set(headers sleef-target)
  loss_build_sleef(sleef-target -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}
    -DCMAKE_SYSTEM_NAME=${CMAKE_SYSTEM_NAME} -DCMAKE_SYSTEM_PROCESSOR=${CMAKE_SYSTEM_PROCESSOR}
    -DNATIVE_BUILD_DIR=${PROJECT_BINARY_DIR}/sleef-host)
  add_dependencies(sleef-target sleef-host)
endif()

add_library(loss_inline_sleef INTERFACE)
add_dependencies(loss_inline_sleef ${headers})
target_include_directories(loss_inline_sleef SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/${headers}/include)
target_compile_definitions(loss_inline_sleef INTERFACE LOSS_INLINE_SLEEF)
