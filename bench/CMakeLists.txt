# The bare calls that libloss is timed against need a SLEEF, even if libloss has inlined its own.
if(NOT TARGET SLEEF::sleef)
  find_package(SLEEF REQUIRED)
endif()
include_directories(../include ../src)
add_compile_options(-Wno-missing-field-initializers)

add_executable(loss-bench c/main.c c/data.c c/linear.c c/losses.c c/report.c c/timing.c)
set_target_properties(loss-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(loss-bench PRIVATE loss SLEEF::sleef m ${CMAKE_DL_LIBS})

# The model of many cores links the library's own objects, to stand in for two functions of theirs.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  get_target_property(kernel_objects loss SOURCES)
  list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
  add_executable(loss-cores cores/jobs.c cores/model.c $<TARGET_OBJECTS:loss> ${kernel_objects})
  set_target_properties(loss-cores PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(loss-cores PRIVATE $<TARGET_PROPERTY:loss,LINK_LIBRARIES> m)
  target_link_options(loss-cores PRIVATE
    LINKER:--wrap=loss_linear_run_on_workers,--wrap=loss_linear_threads)
endif()

find_package(PkgConfig QUIET)
pkg_check_modules(BENCH_BLAS QUIET IMPORTED_TARGET openblas)
if(BENCH_BLAS_FOUND)
  target_compile_definitions(loss-bench PRIVATE HAVE_OPENBLAS)
  target_link_libraries(loss-bench PRIVATE PkgConfig::BENCH_BLAS)
endif()

# Each instruction set of the library meets baselines that are held to the same set.
set(flags_scalar -fno-tree-vectorize -DSCALAR)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(flags_narrow -mno-avx512f)
endif()
foreach(width native narrow scalar)
  foreach(bits 32 64)
    set(baseline loss-bench-${width}-f${bits})
    add_library(${baseline} OBJECT c/textbook.c c/limits.c)
    target_compile_options(${baseline} PRIVATE -O3 -march=native -ffp-contract=fast ${flags_${width}})
    target_compile_definitions(${baseline} PRIVATE BITS=${bits}
      TEXTBOOK=textbook_${width}_f${bits} BASELINES=baselines_${width}_f${bits})
    target_link_libraries(${baseline} PRIVATE SLEEF::sleef)
    target_link_libraries(loss-bench PRIVATE ${baseline})
  endforeach()
endforeach()

# On the link line this flag would turn on flush-to-zero for the library too.
set_source_files_properties(c/textbook.c PROPERTIES COMPILE_OPTIONS -ffast-math)
