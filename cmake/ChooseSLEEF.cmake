# Sets sleef_target, which the kernels compile with, and sleef_library, which the library links.

set(sleef_target "")
set(sleef_library "")
if(loss_isas STREQUAL scalar) # those kernels call libm
  return()
endif()

if(LOSS_SLEEF_SOURCE)
  include(${CMAKE_CURRENT_LIST_DIR}/InlineSLEEF.cmake)
  set(sleef_target loss_inline_sleef)
  return()
endif()

foreach(parents_own sleef sleef::sleef SLEEF::sleef)
  if(TARGET ${parents_own})
    set(sleef_library ${parents_own})
  endif()
endforeach()
if(NOT sleef_library)
  find_package(SLEEF 3.5.1 REQUIRED)
  set(sleef_library SLEEF::sleef)
endif()

add_library(loss_linked_sleef INTERFACE)
target_link_libraries(loss_linked_sleef INTERFACE ${sleef_library})
set(sleef_target loss_linked_sleef)

# The target of SLEEF's own build has no include directory until it is installed.
if(sleef_library STREQUAL sleef)
  get_target_property(sleef_header sleef PUBLIC_HEADER)
endif()
if(sleef_header)
  list(TRANSFORM sleef_header REPLACE "/[^/]*$" "")
  target_include_directories(loss_linked_sleef SYSTEM INTERFACE ${sleef_header})
endif()
