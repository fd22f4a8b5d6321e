# The fuzz targets and the simulated disk that they read from, for both the fuzzer and the tests.
set(disk ${PROJECT_SOURCE_DIR}/tests/reliability)
tensorkeep_sources(sources ${CMAKE_CURRENT_LIST_DIR})
list(REMOVE_ITEM sources ${CMAKE_CURRENT_LIST_DIR}/main.cc)
add_library(${targets_library} STATIC ${sources} ${disk}/disk_state.cc ${disk}/simulated_disk.cc)
target_include_directories(${targets_library} PUBLIC ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_LIST_DIR})
target_compile_definitions(${targets_library} PUBLIC TENSORKEEP_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(${targets_library} PUBLIC tensorkeep_internal)
