add_library(bench_probe MODULE probe.cc)
set_target_properties(bench_probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_include_directories(bench_probe PRIVATE ${ISAL_INCLUDE_DIR})
target_link_libraries(bench_probe PRIVATE Threads::Threads ${ISAL_LIBRARY})
