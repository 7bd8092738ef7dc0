# docs/deploying.md has the commands.
cmake_minimum_required(VERSION 3.18)
project(detect CXX)

find_package(CUDAToolkit REQUIRED)
find_path(TENSORRT_INCLUDE NvInferRuntime.h HINTS ENV TENSORRT_ROOT PATH_SUFFIXES include REQUIRED)
# pip's TensorRT has only the file with the version in its name.
find_library(TENSORRT_LIBRARY NAMES nvinfer libnvinfer.so.11 libnvinfer.so.10 libnvinfer.so.8 NAMES_PER_DIR
             HINTS ENV TENSORRT_ROOT PATH_SUFFIXES lib REQUIRED)

add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_17)
target_include_directories(detect SYSTEM PRIVATE ${TENSORRT_INCLUDE})
target_link_libraries(detect PRIVATE ${TENSORRT_LIBRARY} CUDA::cudart_static ${CMAKE_DL_LIBS})
