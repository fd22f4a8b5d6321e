# `cmake --install`: the command, the library, its headers, and what find_package(tensorkeep) needs.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkeep)

install(TARGETS tensorkeep_main)
install(TARGETS tensorkeep EXPORT tensorkeep)
install(EXPORT tensorkeep NAMESPACE tensorkeep:: FILE tensorkeep-targets.cmake DESTINATION ${package_folder})
install(DIRECTORY include/ TYPE INCLUDE)
if(TARGET tensorkeep_mpi)
  install(TARGETS tensorkeep_mpi EXPORT tensorkeep_mpi)
  install(EXPORT tensorkeep_mpi NAMESPACE tensorkeep:: FILE tensorkeep-mpi-targets.cmake DESTINATION ${package_folder})
endif()

# A program written against one release works with every later one.
write_basic_package_version_file(tensorkeep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensorkeep-config.cmake ${PROJECT_BINARY_DIR}/tensorkeep-config-version.cmake
  DESTINATION ${package_folder})
install(FILES LICENSE THIRD_PARTY_NOTICES TYPE DOC)
install(FILES cli/completion.bash RENAME tensorkeep DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
