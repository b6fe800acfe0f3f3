# The toolchain file for Debian's cross compilers, with the libraries that cross.sh unpacks.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{CROSS_ARCH})
set(triplet ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
set(usr $ENV{PKG_CONFIG_SYSROOT_DIR}/usr)

set(CMAKE_C_COMPILER ${triplet}-gcc)
string(REPLACE i686 i386 triplet ${triplet}) # as in the names of directories
set(CMAKE_FIND_ROOT_PATH $ENV{PKG_CONFIG_SYSROOT_DIR})
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${usr}/include ${usr}/include/${triplet})
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${usr}/lib/${triplet} -Wl,-rpath-link,${usr}/lib/${triplet}")
