file(GLOB sources CONFIGURE_DEPENDS command/*.cpp)
add_executable(meshfuse_command ${sources})
set_target_properties(meshfuse_command PROPERTIES OUTPUT_NAME meshfuse)
target_compile_definitions(meshfuse_command PRIVATE MESHFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(meshfuse_command PRIVATE meshfuse::meshfuse CLI11::CLI11 fmt::fmt
                                               nlohmann_json::nlohmann_json)
