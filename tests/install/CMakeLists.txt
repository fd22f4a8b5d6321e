# Somebody else's project. scripts/check-install puts examples/quickstart.cc beside this file.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(tensorkeep 0.1 REQUIRED)

add_executable(quickstart quickstart.cc)
target_link_libraries(quickstart PRIVATE tensorkeep::tensorkeep)
