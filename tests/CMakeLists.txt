find_package(GTest REQUIRED)

# Tests run far longer than they compile only where they call the library.
add_library(test_support STATIC support/programs.cpp fuzz/generator.cpp fuzz/readers.cpp fuzz/shrinker.cpp)
target_include_directories(test_support PUBLIC . ../src ../multidevice)
target_link_libraries(test_support PUBLIC meshfuse::meshfuse GTest::gmock GTest::gtest MPI::MPI_C)
target_compile_definitions(test_support PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
if(meshfuse_has_nccl)
  target_include_directories(test_support SYSTEM PUBLIC ${MESHFUSE_NCCL_INCLUDE} ${MESHFUSE_CUDA_INCLUDE})
endif()
target_compile_options(test_support PUBLIC -O0)
target_precompile_headers(test_support PRIVATE support/programs.h)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
set(rank_sources ${sources})
list(FILTER sources EXCLUDE REGEX "/multirank/[^/]*$")
list(FILTER rank_sources INCLUDE REGEX "/multirank/[^/]*$")

add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE test_support GTest::gtest_main)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_test(NAME unit COMMAND unit_tests)

add_executable(rank_tests ${rank_sources})
target_link_libraries(rank_tests PRIVATE test_support meshfuse::testing)
set_target_properties(rank_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)

add_executable(faulty_rank faults/faulty_rank.cpp)
target_link_libraries(faulty_rank PRIVATE meshfuse::meshfuse)
target_compile_options(faulty_rank PRIVATE -O0)

add_executable(random_programs fuzz/random_programs.cpp)
target_link_libraries(random_programs PRIVATE test_support)

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set_target_properties(unit_tests rank_tests random_programs PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM test_support)
endif()

# libFuzzer comes with Clang. The linters get the files in any case.
foreach(reader program tensor_file)
  add_executable(fuzz_${reader} EXCLUDE_FROM_ALL fuzz/entry.cpp)
  target_compile_definitions(fuzz_${reader} PRIVATE MESHFUSE_READER=try_${reader})
  target_link_libraries(fuzz_${reader} PRIVATE test_support -fsanitize=fuzzer)
endforeach()

set(mpirun ${PROJECT_SOURCE_DIR}/launch/mpirun)
set(devices host)
if(meshfuse_has_cuda)
  list(APPEND devices cuda)
endif()
function(add_rank_test device kind ranks transport)
  set(command $<TARGET_FILE:rank_tests> --device=${device} --transport=${transport} ${ARGN})
  set(name ranks.${device}.${kind}.${ranks}.${transport})
  if(kind STREQUAL threads)
    add_test(NAME ${name} COMMAND ${command} --ranks=${ranks})
  else()
    add_test(NAME ${name} COMMAND ${mpirun} ${ranks} ${command})
  endif()
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: no GPU" LABELS ${device}
                                          PROCESSORS ${ranks})
endfunction()

# These take long on the host, and are about a rank's own kernels. It runs them, and the
# full count of random cases, on few threads.
set(slow_on_host Rows.AndColumns*:Rows.*SideBySide*:Into.NeedsNoScratch*:Attention.WorksInBlocks*:Orderings.PickFromLong*:Lookups.OfManyRows*:Large.*)
foreach(device ${devices})
  set(slow None)
  set(quick)
  if(device STREQUAL host)
    set(slow ${slow_on_host})
    set(quick --quick)
  endif()
  add_rank_test(${device} threads 1 auto)
  add_rank_test(${device} mpirun 1 auto --gtest_filter=-Chains.*:${slow})
  add_rank_test(${device} threads 2 peer)
  add_rank_test(${device} threads 3 peer)
  foreach(suite "threads 4 peer" "threads 8 peer" "mpirun 2 peer" "mpirun 3 peer" "mpirun 4 peer" "mpirun 8 peer"
                "threads 2 copy" "threads 8 copy" "mpirun 3 mpi" "mpirun 4 mpi")
    separate_arguments(suite)
    add_rank_test(${device} ${suite} --gtest_filter=-${slow} ${quick})
  endforeach()
endforeach()
if(meshfuse_has_nccl)
  foreach(ranks 2 3 4 8)
    add_rank_test(cuda mpirun ${ranks} nccl)
  endforeach()
endif()
add_test(NAME soak.host COMMAND rank_tests --device=host --ranks=2 --soak=100000 --gtest_filter=Peer.ManyCalls*)
set_tests_properties(soak.host PROPERTIES PROCESSORS 2)

# The sanitizers slow the host executor down tenfold, so they get fewer random cases.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize)
  set(quick $<TARGET_FILE:rank_tests> --quick --gtest_brief=1)
  set(large *Billion*:*Measurement*:Reshard.OfALarge*:Transpose.WrittenWith*:Transpose.KeepsItsSplit*)
  foreach(half 0 1)
    add_test(NAME sanitized.peer.${half} COMMAND ${quick} --ranks=3 --transport=peer --soak=500
             --gtest_filter=-${slow_on_host}:${large})
    set_tests_properties(sanitized.peer.${half} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${half}")
  endforeach()
  add_test(NAME sanitized.copy COMMAND ${quick} --ranks=2 --transport=copy
           --gtest_filter=Transport.*:Collectives.*:Chains.*:InPlace.*:Halo.*:Disagreement.*:Errors.*:Threads.*-*Billion*)
  # ThreadSanitizer cannot see how OpenBLAS waits for its own threads.
  set_property(TEST sanitized.peer.0 sanitized.peer.1 sanitized.copy APPEND PROPERTY ENVIRONMENT OPENBLAS_NUM_THREADS=1)
  # The unit tests run on one thread.
  if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize=thread)
    add_test(NAME sanitized.unit COMMAND unit_tests --gtest_brief=1 --gtest_filter=-*EveryCandidate*:*PastItsLimits)
  endif()
endif()

# The transports' own tests, on those that are no default.
set(conformance --gtest_filter=Transport.*:Collectives.*)
if(meshfuse_has_ucx)
  foreach(device ${devices})
    foreach(ranks 2 3)
      add_rank_test(${device} threads ${ranks} ucx ${conformance})
      add_rank_test(${device} mpirun ${ranks} ucx ${conformance})
    endforeach()
  endforeach()
  # Open MPI passes UCX over, unless told that any of its transports will do.
  add_test(NAME ucx.host.under_mpi COMMAND ${mpirun} 2 --mca pml ucx --mca pml_ucx_tls any
           --mca pml_ucx_devices any $<TARGET_FILE:rank_tests> ${conformance} --device=host --transport=mpi)
endif()

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME command COMMAND Python3::Interpreter -B -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR}/command)
set(transports peer)
if(meshfuse_has_ucx)
  set(transports "peer ucx")
endif()
set(bin MESHFUSE_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
# Some of its ranks must start within a short deadline.
set_tests_properties(command PROPERTIES ENVIRONMENT "${bin};MESHFUSE_TRANSPORTS=${transports}" RUN_SERIAL ON)
if(meshfuse_has_nccl)
  add_test(NAME faults.cuda COMMAND Python3::Interpreter -B -m unittest -v test_faults
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/command)
  set_tests_properties(faults.cuda PROPERTIES ENVIRONMENT "${bin};MESHFUSE_DEVICE=cuda;MESHFUSE_TRANSPORTS=peer nccl"
                       SKIP_REGULAR_EXPRESSION "Skipped: no GPU" LABELS cuda)
endif()

if(MESHFUSE_PYTHON)
  set(pytest ${Python_EXECUTABLE} -B -m pytest -q -rs -p no:cacheprovider)
  foreach(device ${devices})
    add_test(NAME python.${device} COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/python)
    set_tests_properties(python.${device} PROPERTIES LABELS ${device} SKIP_REGULAR_EXPRESSION "Skipped: no GPU"
                         ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;MESHFUSE_DEVICE=${device}")
  endforeach()
  add_test(NAME packages COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/packages)
  set_tests_properties(packages PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;${bin}")
endif()

get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT MESHFUSE_CACHE=${PROJECT_BINARY_DIR}/kernels)
