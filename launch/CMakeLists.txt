file(GLOB_RECURSE sources CONFIGURE_DEPENDS command/*.cpp)
add_executable(meshfuse_command ${sources})
# Its own code does little, and compiles far faster as one file.
set_target_properties(meshfuse_command PROPERTIES OUTPUT_NAME meshfuse UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(meshfuse_command PRIVATE -O1)
target_compile_definitions(meshfuse_command PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(meshfuse_command PRIVATE meshfuse::meshfuse CLI11::CLI11
                                               nlohmann_json::nlohmann_json MPI::MPI_C)
