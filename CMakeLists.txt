cmake_minimum_required(VERSION 4.4)
project(meshfuse VERSION 0.1.0 SPDX_LICENSE Apache-2.0 LANGUAGES C CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "meshfuse needs GCC 16 or later, but ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Name another in CXX, and configure with --fresh.")
endif()

option(MESHFUSE_CUDA "Build the CUDA device if the toolkit is found" ON)
option(MESHFUSE_CUDNN "Use cuDNN for attention if it and its frontend's headers are found" ON)
option(MESHFUSE_NCCL "Build the nccl transport if NCCL is found" ON)
option(MESHFUSE_UCX "Build the ucx transport if UCX is found" ON)
option(MESHFUSE_PYTHON "Build the Python package, which needs nanobind" OFF)
option(MESHFUSE_TESTS "Build the tests, benchmarks, examples and tools" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp multidevice/*.cpp)
if(NOT meshfuse_has_cuda)
  list(FILTER sources EXCLUDE REGEX "src/device/cuda/(compiler|context|cublas|cuda_device|cufft|driver|launches)\\.cpp$")
endif()
if(NOT meshfuse_has_cudnn)
  list(FILTER sources EXCLUDE REGEX "src/device/cuda/cudnn\\.cpp$")
endif()
if(NOT meshfuse_has_nccl)
  list(FILTER sources EXCLUDE REGEX "multidevice/transport/nccl_[a-z]*\\.cpp$")
endif()
if(NOT meshfuse_has_ucx)
  list(FILTER sources EXCLUDE REGEX "multidevice/transport/ucx_transport\\.cpp$")
endif()
# Kernels get the text of the meeting protocol that the host runs.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/kernel/meeting.h)
file(READ src/kernel/meeting.h protocol)
string(REGEX REPLACE ".*namespace meshfuse {\n\n(.*)}  // namespace.*" "\\1" protocol "${protocol}")
string(REPLACE "\ninline " "\nINLINE " protocol "${protocol}")
string(REPLACE "uint64_t" "u64" protocol "${protocol}")
string(REPLACE "int64_t" "i64" protocol "${protocol}")
file(CONFIGURE OUTPUT generated/meeting_source.inc CONTENT "R\"cuda(@protocol@)cuda\"\n" @ONLY)

# With CMAKE_UNITY_BUILD, the files of a folder are compiled as one.
function(group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

add_library(meshfuse SHARED ${sources})
group_by_folder(meshfuse ${sources})
add_library(meshfuse::meshfuse ALIAS meshfuse)
target_compile_features(meshfuse PUBLIC cxx_std_23)
file(GLOB headers CONFIGURE_DEPENDS include/meshfuse/*.h)
target_sources(meshfuse PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${headers})
target_include_directories(meshfuse PRIVATE src multidevice ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(meshfuse PRIVATE nlohmann_json::nlohmann_json MPI::MPI_C
                                       Threads::Threads ${CMAKE_DL_LIBS})
# Calls within the library then cost what they would in a program.
target_compile_options(meshfuse PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(meshfuse PRIVATE LINKER:-Bsymbolic-functions ${meshfuse_link_options})
set_target_properties(meshfuse PROPERTIES BUILD_RPATH "${meshfuse_library_folders}" INSTALL_RPATH "${meshfuse_library_folders}")
set_property(SOURCE src/runtime/installation.cpp PROPERTY COMPILE_DEFINITIONS MESHFUSE_VERSION="${PROJECT_VERSION}")
set_property(SOURCE src/runtime/installation.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(meshfuse PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX MESHFUSE_HAS_CUDNN=${meshfuse_has_cudnn}
                           PUBLIC $<BUILD_INTERFACE:MESHFUSE_HAS_CUDA=${meshfuse_has_cuda}>
                                  $<BUILD_INTERFACE:MESHFUSE_HAS_NCCL=${meshfuse_has_nccl}>
                                  $<BUILD_INTERFACE:MESHFUSE_HAS_UCX=${meshfuse_has_ucx}>)
target_precompile_headers(meshfuse PRIVATE <algorithm> <complex> <format> <functional> <generator> <map> <memory>
                          <optional> <ranges> <set> <string> <unordered_map> <variant> <vector>)
# The host executor's loops over a block's threads gain from being vectorized.
set_source_files_properties(src/device/host/executor.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>
                                                                    SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(meshfuse SYSTEM PRIVATE ${MESHFUSE_OPENBLAS_INCLUDE} ${MESHFUSE_KISSFFT_INCLUDE})
if(meshfuse_has_ucx)
  target_include_directories(meshfuse SYSTEM PRIVATE ${MESHFUSE_UCX_INCLUDE})
endif()
if(meshfuse_has_cuda)
  target_include_directories(meshfuse SYSTEM PRIVATE ${MESHFUSE_CUDA_INCLUDE} ${MESHFUSE_CUBLAS_INCLUDE}
                                                     ${MESHFUSE_CUFFT_INCLUDE} ${MESHFUSE_NVTX_INCLUDE})
endif()
if(meshfuse_has_cudnn)
  target_include_directories(meshfuse SYSTEM PRIVATE ${MESHFUSE_CUDNN_INCLUDE} ${MESHFUSE_CUDNN_FRONTEND_INCLUDE})
  set_source_files_properties(src/device/cuda/cudnn.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON
    COMPILE_DEFINITIONS "CUDNN_FRONTEND_SKIP_JSON_LIB;NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING")
endif()
if(meshfuse_has_nccl)
  target_include_directories(meshfuse SYSTEM PRIVATE ${MESHFUSE_NCCL_INCLUDE})
endif()

# The main of a multi-rank suite is compiled with the suite, and so with its GoogleTest.
add_library(meshfuse_testing INTERFACE)
add_library(meshfuse::testing ALIAS meshfuse_testing)
target_sources(meshfuse_testing INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/testing/gtest_main.cpp>
               $<INSTALL_INTERFACE:${CMAKE_INSTALL_DATADIR}/meshfuse/gtest_main.cpp>)
target_link_libraries(meshfuse_testing INTERFACE meshfuse $<IF:$<TARGET_EXISTS:GTest::gtest>,GTest::gtest,gtest>)

add_subdirectory(launch)
include(cmake/install.cmake)
if(MESHFUSE_PYTHON)
  add_subdirectory(python)
endif()
if(MESHFUSE_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()
