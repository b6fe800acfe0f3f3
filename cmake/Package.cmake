# What makes the target `loss` a package: its soname and exports, the files to install, loss.pc and
# the CMake package.

include(CMakePackageConfigHelpers)

add_library(loss::loss ALIAS loss)
set_target_properties(loss PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  DEFINE_SYMBOL LOSS_EXPORTS
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(version_script ${CMAKE_CURRENT_LIST_DIR}/loss.map)
if(BUILD_SHARED_LIBS AND NOT APPLE AND NOT WIN32)
  target_link_options(loss PRIVATE "LINKER:--version-script=${version_script}")
  set_property(TARGET loss APPEND PROPERTY LINK_DEPENDS ${version_script})
endif()

if(NOT LOSS_INSTALL)
  return()
endif()

install(TARGETS loss EXPORT loss-targets
  RUNTIME COMPONENT loss_runtime
  LIBRARY COMPONENT loss_runtime NAMELINK_COMPONENT loss_development
  ARCHIVE COMPONENT loss_development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/loss.h TYPE INCLUDE COMPONENT loss_development)
if(TARGET loss_inline_sleef) # whose code the library then holds
  install(FILES ${LOSS_SLEEF_SOURCE}/LICENSE.txt TYPE DOC RENAME LICENSE-SLEEF.txt
          COMPONENT loss_runtime)
endif()

set(pc_libs_private "-lm -pthread")
if(sleef_library)
  string(PREPEND pc_libs_private "-lsleef ")
endif()
get_filename_component(sleef_libdir "${SLEEF_LIBRARY}" DIRECTORY)
if(sleef_library AND sleef_libdir AND NOT sleef_libdir IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  string(PREPEND pc_libs_private "-L${sleef_libdir} ")
endif()
set(pc_libs "")
if(NOT BUILD_SHARED_LIBS) # then every client needs them, with or without --static
  set(pc_libs "${pc_libs_private}")
  set(pc_libs_private "")
endif()

# loss.pc's paths start from its own directory, so that the tree can be moved. Under /usr they are
# absolute, so that pkg-config can leave out those that the compiler searches anyway.
file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pc_prefix "\${pcfiledir}/${to_prefix}")
set(pc_libdir "\${pcfiledir}/..")
set(pc_includedir "\${libdir}/${to_headers}")
configure_file(cmake/loss.pc.in movable/loss.pc @ONLY)
set(pc_prefix /usr)
cmake_path(APPEND pc_prefix ${CMAKE_INSTALL_LIBDIR} OUTPUT_VARIABLE pc_libdir)
cmake_path(APPEND pc_prefix ${CMAKE_INSTALL_INCLUDEDIR} OUTPUT_VARIABLE pc_includedir)
configure_file(cmake/loss.pc.in system/loss.pc @ONLY)
# The prefix is known only when the tree is installed.
install(CODE [[
  set(pc_kind movable)
  if(CMAKE_INSTALL_PREFIX MATCHES "^/usr/?$")
    set(pc_kind system)
  endif()]] COMPONENT loss_development)
install(FILES ${PROJECT_BINARY_DIR}/\${pc_kind}/loss.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT loss_development)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/loss)
configure_file(cmake/loss-config.cmake.in loss-config.cmake @ONLY)
write_basic_package_version_file(loss-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT loss-targets NAMESPACE loss:: DESTINATION ${package_dir} COMPONENT loss_development)
install(FILES ${PROJECT_BINARY_DIR}/loss-config.cmake
              ${PROJECT_BINARY_DIR}/loss-config-version.cmake
              cmake/FindSLEEF.cmake
        DESTINATION ${package_dir} COMPONENT loss_development)
