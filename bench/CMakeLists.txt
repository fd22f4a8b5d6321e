# Each C++ file here is a program that a suite runs, for what Python cannot reach.
tensorkeep_sources(sources .)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE tensorkeep_internal)
endforeach()
