find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER extension_sources EXCLUDE REGEX /kernels/)
Python_add_library(_core MODULE WITH_SOABI ${extension_sources})
target_include_directories(_core PRIVATE src ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE loss Python::NumPy ${CMAKE_DL_LIBS})

# The solvers' loops are compiled as the library's kernels in double are.
file(GLOB solver_kernels CONFIGURE_DEPENDS src/solvers/kernels/*.c)
foreach(isa IN LISTS loss_isas)
  add_library(solvers_${isa} OBJECT ${solver_kernels})
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set_property(TARGET solvers_${isa} PROPERTY ${property}
                 $<TARGET_PROPERTY:loss_${isa}_f64_kernels,${property}>)
  endforeach()
  set_target_properties(solvers_${isa} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(solvers_${isa} PRIVATE src)
  target_link_libraries(solvers_${isa} PRIVATE ${sleef_target})
  target_sources(_core PRIVATE $<TARGET_OBJECTS:solvers_${isa}>)
  string(APPEND solver_isas "SOLVERS(${isa})")
endforeach()
set_property(SOURCE src/solvers/front.c PROPERTY COMPILE_DEFINITIONS "LOSS_SOLVER_ISAS=${solver_isas}")
target_link_libraries(_core PRIVATE m)
# A shared SLEEF comes by way of the library. Named here, the system's would load before conda's, and
# PyTorch would then have it too.
if(NOT SLEEF_LIBRARY MATCHES "\\.so")
  target_link_libraries(_core PRIVATE ${sleef_library})
endif()

# One wheel serves every Python but a free-threaded one, which has no stable ABI.
if(SKBUILD_SABI_COMPONENT)
  set_target_properties(_core PROPERTIES SUFFIX .abi3${CMAKE_SHARED_MODULE_SUFFIX})
endif()
if(SKBUILD_SABI_COMPONENT OR NOT SKBUILD)
  target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030A0000)
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/libloss)
set_target_properties(_core PROPERTIES
  C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH_USE_LINK_PATH ON
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib")

# With these links, PYTHONPATH=<build>/python imports the package without installing it.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/libloss libloss/*)
foreach(source IN LISTS sources)
  if(NOT source STREQUAL __pycache__)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/libloss/${source} ${package}/${source} SYMBOLIC)
  endif()
endforeach()

if(SKBUILD)
  # A wheel holds no symbolic links. The library's file takes its soname, and a linker script
  # answers to -lloss.
  set_target_properties(loss PROPERTIES VERSION ${PROJECT_VERSION_MAJOR}
                                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core LIBRARY DESTINATION libloss COMPONENT python)
  install(TARGETS loss LIBRARY DESTINATION libloss/lib COMPONENT python NAMELINK_SKIP)
  install(FILES ${PROJECT_SOURCE_DIR}/include/loss.h DESTINATION libloss/include COMPONENT python)
  if(NOT APPLE)
    file(GENERATE OUTPUT libloss.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:loss>)\n")
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libloss.so DESTINATION libloss/lib COMPONENT python)
  endif()
endif()
