add_executable(sharded_transpose sharded_transpose.cpp)
target_link_libraries(sharded_transpose PRIVATE meshfuse::meshfuse)
add_test(NAME example.sharded_transpose COMMAND ${PROJECT_SOURCE_DIR}/launch/mpirun 4 $<TARGET_FILE:sharded_transpose>)
