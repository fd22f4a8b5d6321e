file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/mpi/[^/]+$")
add_library(tensorkeep STATIC ${sources})
add_library(tensorkeep::tensorkeep ALIAS tensorkeep)

# In a unity build each folder is one unit, so a change recompiles only its own folder. A build that is made
# once is quicker in a few large units, which parse the headers and compile their templates fewer times.
option(TENSORKEEP_FEW_UNITS "In a unity build, compile the library as four units" OFF)
set_target_properties(tensorkeep PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder)
  if(TENSORKEEP_FEW_UNITS)
    string(REGEX REPLACE "/.*" "" folder ${folder})
    string(REGEX REPLACE "^(platform|core|tensor|storage|codec|engine)$" lower_layers folder ${folder})
    string(REGEX REPLACE "^(folder|group|checkpoint|series|saver|objects)$" upper_layers folder ${folder})
  endif()
  string(MAKE_C_IDENTIFIER ${folder} unit)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/Presets.cmake)
target_compile_features(tensorkeep PUBLIC cxx_std_20)
target_include_directories(tensorkeep
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE . ${PROTOZERO_INCLUDE_DIR} ${ISAL_INCLUDE_DIR} ${RE2_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(tensorkeep PRIVATE $<$<BOOL:${XXHASH_HAS_DISPATCH}>:TENSORKEEP_XXHASH_DISPATCH>)
target_link_libraries(tensorkeep
  PRIVATE fmt::fmt Snappy::snappy Threads::Threads OpenSSL::Crypto ${ISAL_LIBRARY} ${RE2_LIBRARY} ${XXHASH_LIBRARY}
          ${tensorkeep_format_libraries}
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# For the command, the Python extension and the tests, which also see the private headers.
add_library(tensorkeep_internal INTERFACE)
target_include_directories(tensorkeep_internal INTERFACE . ${PROTOZERO_INCLUDE_DIR} ${RE2_INCLUDE_DIR})
target_link_libraries(tensorkeep_internal INTERFACE tensorkeep fmt::fmt nlohmann_json::nlohmann_json)

add_subdirectory(mpi)
