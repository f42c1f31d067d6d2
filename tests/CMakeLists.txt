find_package(GTest REQUIRED)

# Tests run far longer than they compile only where they call the library.
add_library(test_support STATIC support/programs.cpp)
target_include_directories(test_support PUBLIC . ../src ../multidevice)
target_link_libraries(test_support PUBLIC meshfuse::meshfuse fmt::fmt GTest::gmock GTest::gtest)
target_compile_options(test_support PUBLIC -O0)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
set(rank_sources ${sources})
list(FILTER sources EXCLUDE REGEX "/multirank/[^/]*$")
list(FILTER rank_sources INCLUDE REGEX "/multirank/[^/]*$")

add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE test_support GTest::gtest_main)
target_precompile_headers(unit_tests PRIVATE support/programs.h)
add_test(NAME unit COMMAND unit_tests)

add_executable(rank_tests multirank/main.cpp ${rank_sources})
target_link_libraries(rank_tests PRIVATE test_support)
target_precompile_headers(rank_tests REUSE_FROM unit_tests)

set(mpirun ${PROJECT_SOURCE_DIR}/launch/mpirun)
set(devices host)
if(meshfuse_has_cuda)
  list(APPEND devices cuda)
endif()
foreach(device ${devices})
  foreach(ranks 1 2 3 4 8)
    add_test(NAME ranks.${device}.threads.${ranks} COMMAND rank_tests --device=${device} --ranks=${ranks})
    add_test(NAME ranks.${device}.mpirun.${ranks} COMMAND ${mpirun} ${ranks} $<TARGET_FILE:rank_tests> --device=${device})
    set_tests_properties(ranks.${device}.threads.${ranks} ranks.${device}.mpirun.${ranks}
                         PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: no GPU" LABELS ${device})
  endforeach()
endforeach()
if(meshfuse_has_cuda)
  add_test(NAME ranks.cuda.mpirun.staged COMMAND ${mpirun} 3 $<TARGET_FILE:rank_tests> --device=cuda --transport=mpi)
  set_tests_properties(ranks.cuda.mpirun.staged PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: no GPU" LABELS cuda)
endif()

# The transports' own tests, on those that are no default.
set(conformance $<TARGET_FILE:rank_tests> --gtest_filter=Transport.*:Collectives.*)
if(meshfuse_has_ucx)
  foreach(device ${devices})
    foreach(ranks 2 3)
      set(options --device=${device} --transport=ucx)
      add_test(NAME ucx.${device}.threads.${ranks} COMMAND ${conformance} ${options} --ranks=${ranks})
      add_test(NAME ucx.${device}.mpirun.${ranks} COMMAND ${mpirun} ${ranks} ${conformance} ${options})
      set_tests_properties(ucx.${device}.threads.${ranks} ucx.${device}.mpirun.${ranks}
                           PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: no GPU" LABELS ${device})
    endforeach()
  endforeach()
  # Open MPI passes UCX over, unless told that any of its transports will do.
  add_test(NAME ucx.host.under_mpi COMMAND ${mpirun} 2 --mca pml ucx --mca pml_ucx_tls any
           --mca pml_ucx_devices any ${conformance} --device=host --transport=mpi)
endif()

find_package(Python3 3.8 REQUIRED COMPONENTS Interpreter)
add_test(NAME command COMMAND Python3::Interpreter -B -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR}/command)
set_tests_properties(command PROPERTIES ENVIRONMENT MESHFUSE_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT MESHFUSE_CACHE=${PROJECT_BINARY_DIR}/kernels)
