# Finds SLEEF, under SLEEF_ROOT if that is set, and defines SLEEF::sleef and SLEEF_VERSION.
# Debian's SLEEF has no CMake package, and its sleef.pc does not name the header's directory.

find_path(SLEEF_INCLUDE_DIR sleef.h)
find_library(SLEEF_LIBRARY sleef)
mark_as_advanced(SLEEF_INCLUDE_DIR SLEEF_LIBRARY)

if(SLEEF_INCLUDE_DIR)
  file(STRINGS "${SLEEF_INCLUDE_DIR}/sleef.h" SLEEF_VERSION
       REGEX "^#define SLEEF_VERSION_(MAJOR|MINOR|PATCHLEVEL) ")
  string(REGEX MATCHALL "[0-9]+" SLEEF_VERSION "${SLEEF_VERSION}")
  list(JOIN SLEEF_VERSION "." SLEEF_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SLEEF
  REQUIRED_VARS SLEEF_LIBRARY SLEEF_INCLUDE_DIR
  VERSION_VAR SLEEF_VERSION
  REASON_FAILURE_MESSAGE "Install libsleef-dev (Debian, Ubuntu), sleef-devel (Fedora) or sleef \
(conda-forge, Homebrew), or set SLEEF_ROOT to its prefix.")

if(SLEEF_FOUND AND NOT TARGET SLEEF::sleef)
  add_library(SLEEF::sleef UNKNOWN IMPORTED)
  set_target_properties(SLEEF::sleef PROPERTIES
    IMPORTED_LOCATION "${SLEEF_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${SLEEF_INCLUDE_DIR}")
endif()
