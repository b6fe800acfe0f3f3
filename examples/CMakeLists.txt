function(add_example name)
  add_executable(example-${name} ${name}.c)
  set_target_properties(example-${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example-${name} PRIVATE loss::loss m ${ARGN})
endfunction()

add_example(digits)
add_test(NAME digits COMMAND example-digits ${CMAKE_CURRENT_SOURCE_DIR}/data/digits.csv)
set_tests_properties(digits PROPERTIES PASS_REGULAR_EXPRESSION "of softmax: 9(5\\.[1-9]|[6-9])")

add_example(team Threads::Threads)
add_test(NAME team COMMAND example-team)

# These two are built where their libraries are installed.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OpenBLAS QUIET IMPORTED_TARGET openblas)
endif()
if(OpenBLAS_FOUND)
  add_example(openblas PkgConfig::OpenBLAS)
  add_test(NAME openblas COMMAND example-openblas)
endif()

if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_FOUND)
  add_example(mpi MPI::MPI_C)
endif()
