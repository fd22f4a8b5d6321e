# The command is a library with two launchers: main.cc, and one inside Python.
tensorkeep_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(tensorkeep_command STATIC ${sources})
target_include_directories(tensorkeep_command PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(tensorkeep_command PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorkeep_command PRIVATE tensorkeep_internal CLI11::CLI11)

add_executable(tensorkeep_main main.cc)
set_target_properties(tensorkeep_main PROPERTIES OUTPUT_NAME tensorkeep)
target_link_libraries(tensorkeep_main PRIVATE tensorkeep_command)
