if(TARGET tensorkeep::mpi)
  add_executable(mpi_test mpi_collective_test.cc)
  target_link_libraries(mpi_test PRIVATE tensorkeep::mpi GTest::gmock)
  add_test(NAME mpi COMMAND ${MPIEXEC_EXECUTABLE} -n 3 $<TARGET_FILE:mpi_test> --gtest_brief=1)
  # For Open MPI: run as root, on any number of processors, and with no network but loopback.
  set_property(TEST mpi PROPERTY ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo)
  set_property(TEST mpi PROPERTY TIMEOUT 300)
endif()
