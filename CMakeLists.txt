cmake_minimum_required(VERSION 3.21...3.31)

# The header is the one place that states the version.
file(STRINGS include/loss.h version_lines REGEX "^#define LOSS_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(loss VERSION ${version} LANGUAGES C
        DESCRIPTION "Loss functions and their derivatives on the CPU")

option(LOSS_INLINE_EXP "Use an inlined exponential instead of SLEEF's in softmax" OFF)
option(LOSS_BUILD_TESTS "Build the tests, if Check and MPFR are found" ${PROJECT_IS_TOP_LEVEL})
option(LOSS_BUILD_EXAMPLES "Build the C examples" ${PROJECT_IS_TOP_LEVEL})
option(LOSS_BUILD_BENCH "Build loss-bench, whose baselines use -march=native" OFF)
option(LOSS_BUILD_PYTHON "Build the Python extension" OFF)
option(LOSS_UNITY_BUILD "Compile each folder of kernels as one file, which is faster" ON)
option(LOSS_INSTALL "Install the library, its header and its packages" ${PROJECT_IS_TOP_LEVEL})
set(LOSS_ISAS "scalar;avx2;avx512;neon" CACHE STRING "The kernels to build, of the processor's")
set(LOSS_SLEEF_SOURCE "" CACHE PATH "A source tree of SLEEF, to inline in place of linking one")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library instead of a static one" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo, Debug or None" FORCE)
  endif()
endif()

# Of GCC's -O3 the kernels need only what src/CMakeLists.txt asks for. The rest adds code and time.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  string(REPLACE -O3 -O2 CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wundef -Wvla -Wformat=2
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")

add_compile_definitions($<$<BOOL:${MINGW}>:__USE_MINGW_ANSI_STDIO=1>)

list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
include(GNUInstallDirs)
include(cmake/Processor.cmake)
include(cmake/ChooseSLEEF.cmake)

add_subdirectory(src)
include(cmake/Package.cmake)

if(LOSS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(LOSS_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(LOSS_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(LOSS_BUILD_PYTHON)
  add_subdirectory(python)
endif()
