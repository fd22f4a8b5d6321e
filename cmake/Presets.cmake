# Builds the rules files in presets/ into the library, as the entries of an array that tools/convert/presets.cc includes.

file(GLOB preset_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/presets/*.rules)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preset_files})

set(preset_entries "")
foreach(preset_file IN LISTS preset_files)
  cmake_path(GET preset_file STEM preset_name)
  file(READ ${preset_file} preset_text)
  string(APPEND preset_entries "{\"${preset_name}\", R\"rules(${preset_text})rules\"},\n")
endforeach()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/tools/presets.inc CONTENT "@preset_entries@" @ONLY)
target_include_directories(tensorkeep PRIVATE ${PROJECT_BINARY_DIR}/generated)
