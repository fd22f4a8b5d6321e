# The C interface: a shared library that holds the engine and exports only the functions of c_api.h. Its name differs
# from the static library's, so that -ltensorkeep still finds that.
tensorkeep_sources(sources .)
add_library(tensorkeep_c SHARED ${sources})
add_library(tensorkeep::c ALIAS tensorkeep_c)
set_target_properties(tensorkeep_c PROPERTIES EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(tensorkeep_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tensorkeep_c PRIVATE $<BUILD_INTERFACE:tensorkeep_internal>)
if(APPLE)
  target_link_options(tensorkeep_c PRIVATE "LINKER:-exported_symbol,_tk_*")
else()
  # The engine keeps state for the life of the process, so dlclose must leave it loaded.
  target_link_options(tensorkeep_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
endif()

# The paths start from the file's own folder, so they hold for any prefix that is given at install time.
set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${pkgconfig_folder} OUTPUT_VARIABLE to_include)
configure_file(tensorkeep.pc.in tensorkeep.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorkeep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(TARGETS tensorkeep_c EXPORT tensorkeep)
