# A project that uses libloss: from its source if LOSS_SOURCE is set, and otherwise as installed.
cmake_minimum_required(VERSION 3.21)
project(client C)

if(LOSS_SOURCE)
  add_subdirectory(${LOSS_SOURCE} loss)
else()
  find_package(loss 1.0 REQUIRED)
endif()

add_executable(client client.c)
target_link_libraries(client PRIVATE loss::loss)
