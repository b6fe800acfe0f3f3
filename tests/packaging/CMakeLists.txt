# A project that uses libloss: from its source if LOSS_SOURCE is set, and otherwise as installed.
cmake_minimum_required(VERSION 3.21)
project(client C)

set(CMAKE_C_VISIBILITY_PRESET hidden)

# Stands for a SLEEF that the project builds itself.
if(OWN_SLEEF)
  add_library(sleef INTERFACE)
  target_link_libraries(sleef INTERFACE -lsleef)
endif()

if(LOSS_SOURCE)
  add_subdirectory(${LOSS_SOURCE} loss)
else()
  find_package(loss 1.0 REQUIRED)
endif()

add_executable(client client.c)
target_link_libraries(client PRIVATE loss::loss)
install(TARGETS client)
