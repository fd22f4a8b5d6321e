set(targets_library replayed_fuzz_targets)
include(${PROJECT_SOURCE_DIR}/fuzz/targets.cmake)

add_library(crash_scenarios STATIC scenarios.cc writer_scenarios.cc training_scenarios.cc power_cuts.cc)
target_link_libraries(crash_scenarios PUBLIC replayed_fuzz_targets test_support)

# Unlike other test code, these run long enough to be worth optimising.
target_compile_options(replayed_fuzz_targets PRIVATE -O1)
target_compile_options(crash_scenarios PRIVATE -O1)

file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
add_executable(reliability_test ${tests} system_calls.cc)
target_link_libraries(reliability_test PRIVATE crash_scenarios GTest::gmock_main)
target_compile_definitions(reliability_test PRIVATE TENSORKEEP_FINDINGS="${PROJECT_SOURCE_DIR}/fuzz/findings")
foreach(call open pread pwrite fallocate fsync close flock stat fstat mkdir rename link linkat remove)
  target_link_options(reliability_test PRIVATE LINKER:--wrap=${call})
endforeach()
# One process for each test, so that they spread over the processors.
include(GoogleTest)
gtest_discover_tests(reliability_test TEST_FILTER "-Concurrent*" EXTRA_ARGS --gtest_brief=1 DISCOVERY_MODE PRE_TEST
                     PROPERTIES LABELS unit)
add_test(NAME concurrent_saves COMMAND reliability_test --gtest_brief=1 --gtest_filter=Concurrent*)
set_tests_properties(concurrent_saves PROPERTIES LABELS "unit;threads")
add_dependencies(threaded_tests reliability_test)
add_dependencies(unit_tests reliability_test)

# For tests/python/reliability/test_reliability.py, which has TensorFlow read what it writes.
add_executable(write_crash_states write_crash_states.cc)
target_link_libraries(write_crash_states PRIVATE crash_scenarios)
