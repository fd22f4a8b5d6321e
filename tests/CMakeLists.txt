# Test code is not worth optimising: it compiles several times faster this way, and the library under test still is.
add_compile_options(-O0)

tensorkeep_sources(sources support)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PRIVATE TENSORKEEP_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC tensorkeep_internal GTest::gmock GTest::gtest rapidcheck)

# One program for each folder.
add_custom_target(unit_tests)
foreach(suite platform core tensor storage codec engine formats folder group checkpoint series saver objects tools)
  tensorkeep_sources(sources ${suite})
  if(sources)
    add_executable(${suite}_test ${sources})
    target_link_libraries(${suite}_test PRIVATE test_support GTest::gmock_main)
    add_test(NAME ${suite} COMMAND ${suite}_test --gtest_brief=1)
    set_tests_properties(${suite} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" LABELS unit)
    add_dependencies(unit_tests ${suite}_test)
  endif()
endforeach()

add_subdirectory(mpi)
add_subdirectory(reliability)
