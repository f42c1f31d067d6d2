add_executable(all_to_all all_to_all.cpp)
target_compile_definitions(all_to_all PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(all_to_all PRIVATE meshfuse::meshfuse MPI::MPI_C)

add_executable(calls calls.cpp)
target_link_libraries(calls PRIVATE meshfuse::meshfuse)

add_executable(block block.cpp)
target_link_libraries(block PRIVATE meshfuse::meshfuse)

add_executable(pencils pencils.cpp)
target_link_libraries(pencils PRIVATE meshfuse::meshfuse)
