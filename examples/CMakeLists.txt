add_executable(sharded_transpose sharded_transpose.cpp)
target_link_libraries(sharded_transpose PRIVATE meshfuse::meshfuse)
add_test(NAME example.sharded_transpose COMMAND ${PROJECT_SOURCE_DIR}/launch/mpirun 4 $<TARGET_FILE:sharded_transpose>)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE meshfuse::meshfuse CLI11::CLI11)

add_executable(poisson poisson.cpp)
target_link_libraries(poisson PRIVATE meshfuse::meshfuse CLI11::CLI11)
add_test(NAME example.poisson COMMAND ${PROJECT_SOURCE_DIR}/launch/mpirun 6 $<TARGET_FILE:poisson>)

find_library(MESHFUSE_PCRE2_LIBRARY pcre2-8 REQUIRED)
add_executable(generate generate/main.cpp generate/tokenizer.cpp)
target_compile_definitions(generate PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(generate PRIVATE meshfuse::meshfuse CLI11::CLI11 nlohmann_json::nlohmann_json
                                       ${MESHFUSE_PCRE2_LIBRARY})
set_source_files_properties(train.cpp poisson.cpp generate/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
