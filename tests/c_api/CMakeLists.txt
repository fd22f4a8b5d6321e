# It sees only what a C program does: the header and the shared library.
add_executable(c_api_test c_api_test.cc)
target_compile_definitions(c_api_test PRIVATE TENSORKEEP_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(c_api_test PRIVATE tensorkeep::c GTest::gmock_main)
add_test(NAME c_api COMMAND c_api_test --gtest_brief=1)
set_tests_properties(c_api PROPERTIES LABELS unit)
add_dependencies(unit_tests c_api_test)
