find_package(Boost REQUIRED COMPONENTS context)
find_library(BRAZE_CUBLASLT libcublasLt.so.13 HINTS ${BRAZE_CUDA_TOOLKIT} PATH_SUFFIXES lib64 lib REQUIRED)
find_library(BRAZE_CUDNN libcudnn.so.9 HINTS ${BRAZE_CUDNN_INCLUDE}/.. PATH_SUFFIXES lib64 lib REQUIRED)

add_library(braze-emulator MODULE
  emulator/blas.cpp emulator/blocks.cpp emulator/device.cpp emulator/dnn.cpp emulator/driver.cpp emulator/module.cpp)
braze_configure(braze-emulator)
target_link_libraries(braze-emulator PRIVATE braze_cuda_headers braze_mlir Boost::context ${BRAZE_CUBLASLT} ${BRAZE_CUDNN})
