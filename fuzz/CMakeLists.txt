# scripts/fuzz builds and runs this.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "libFuzzer comes with clang: configure with -DCMAKE_CXX_COMPILER=clang++, or run scripts/fuzz")
endif()

set(targets_library fuzz_targets)
include(targets.cmake)

# Only the library reports coverage, so that the fuzzer spends nothing on exploring the targets.
target_compile_options(tensorkeep PRIVATE -fsanitize=fuzzer-no-link)

add_executable(fuzz_parsers main.cc)
target_link_libraries(fuzz_parsers PRIVATE fuzz_targets)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
