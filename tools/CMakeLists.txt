add_executable(time_tilings time_tilings.cpp)
target_include_directories(time_tilings PRIVATE ../src ../multidevice)
target_link_libraries(time_tilings PRIVATE meshfuse::meshfuse)
