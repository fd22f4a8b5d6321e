# Sets `result` to what a line of Python prints. The line needs `package`.
function(ask_python result package line)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import ${package}; print(${line})"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "A build dependency is missing:\n  ${Python_EXECUTABLE} -m pip install ${package}")
  endif()
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

ask_python(nanobind_ROOT nanobind "nanobind.cmake_dir()")
ask_python(numpy_include numpy "numpy.get_include()")
find_package(nanobind CONFIG REQUIRED)

tensorkeep_sources(sources src)
# By default nanobind optimises for size, but the binding has loops over every tensor.
set(module_options NB_DOMAIN tensorkeep NB_SUPPRESS_WARNINGS NOMINSIZE)
if(SKBUILD_SABI_VERSION)
  # One module for every Python. The part of nanobind that depends on the version comes from the package nanobind-backend.
  nanobind_add_module(_native ${module_options} BACKEND_MODULE nanobind_backend ${sources})
  # The limited API of Python 3.10 has PyMemoryView_FromMemory, but leaves out the names of its two flags.
  target_compile_definitions(_native PRIVATE PyBUF_READ=0x100 PyBUF_WRITE=0x200)
else()
  nanobind_add_module(_native ${module_options} ${sources})
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
endif()
target_include_directories(_native SYSTEM PRIVATE ${numpy_include})
target_compile_definitions(_native PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE tensorkeep_internal tensorkeep_command)
# src/interpreter_exit.cc explains these.
target_link_options(_native PRIVATE LINKER:--wrap=__gxx_personality_v0 LINKER:--wrap=PyGILState_Ensure)

# Outside a wheel build the extension and its stub go beside the sources, so that PYTHONPATH=python is the package.
if(SKBUILD)
  set(package_folder ${CMAKE_CURRENT_BINARY_DIR})
elseif(TENSORKEEP_SANITIZE)
  set(package_folder ${CMAKE_CURRENT_BINARY_DIR}/tensorkeep)
else()
  set(package_folder ${CMAKE_CURRENT_SOURCE_DIR}/tensorkeep)
endif()
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_folder})
nanobind_add_stub(native_stub MODULE _native OUTPUT ${package_folder}/_native.pyi PYTHON_PATH ${package_folder}
  DEPENDS _native)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION tensorkeep)
  install(FILES ${package_folder}/_native.pyi DESTINATION tensorkeep)
  install(FILES ../cli/completion.bash RENAME tensorkeep DESTINATION ${SKBUILD_DATA_DIR}/share/bash-completion/completions)
endif()
