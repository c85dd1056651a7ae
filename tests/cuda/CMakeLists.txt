find_package(Boost REQUIRED COMPONENTS context)
find_library(BRAZE_CUBLASLT libcublasLt.so.13 HINTS ${BRAZE_CUDA_TOOLKIT} PATH_SUFFIXES lib64 lib REQUIRED)
find_library(BRAZE_CUDNN libcudnn.so.9 HINTS ${BRAZE_CUDNN_INCLUDE}/.. PATH_SUFFIXES lib64 lib REQUIRED)

# Apart from the driver, so that what PyTorch sees of the emulator does not bring LLVM with it.
add_library(braze-emulator-device SHARED
  emulator/device.cpp emulator/events.cpp emulator/graphs.cpp emulator/memory.cpp emulator/streams.cpp)
braze_configure(braze-emulator-device)
target_link_libraries(braze-emulator-device PUBLIC braze_cuda_headers)

add_library(braze-emulator MODULE
  emulator/blas.cpp emulator/blocks.cpp emulator/dnn.cpp emulator/driver.cpp emulator/engines.cpp
  emulator/module.cpp)
braze_configure(braze-emulator)
target_link_libraries(braze-emulator PRIVATE
  braze-emulator-device braze_mlir Boost::context ${BRAZE_CUBLASLT} ${BRAZE_CUDNN})

# For emulated.py, which needs a CUDA build of PyTorch.
if(EXISTS ${TORCH_ROOT}/lib/libc10_cuda.so)
  add_library(braze-emulator-cudart MODULE emulator/cudart.cpp)
  braze_configure(braze-emulator-cudart)
  target_link_libraries(braze-emulator-cudart PRIVATE braze-emulator-device)
  target_link_options(braze-emulator-cudart PRIVATE LINKER:-soname,libcuda.so.1)

  add_library(braze-emulator-aten MODULE emulator/aliases.cpp emulator/aten.cpp)
  braze_configure(braze-emulator-aten)
  target_link_libraries(braze-emulator-aten PRIVATE
    braze-emulator-device Braze::libtorch ${TORCH_ROOT}/lib/libc10_cuda.so ${TORCH_ROOT}/lib/libtorch_cuda.so)

  set(torch_cuda ${TORCH_ROOT}/lib/libtorch_cuda.so)
  add_test(NAME gpu COMMAND ${CMAKE_COMMAND} -E env LD_PRELOAD=${torch_cuda}
    $<TARGET_FILE:braze-tests> --gtest_filter=*/Gpu.*)
  set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
  add_test(NAME emulated-gpu COMMAND ${CMAKE_COMMAND} -E env BRAZE_CUDA_LIBRARY=$<TARGET_FILE:braze-emulator>
    LD_PRELOAD=$<TARGET_FILE:braze-emulator-cudart>:${torch_cuda}:$<TARGET_FILE:braze-emulator-aten>
    $<TARGET_FILE:braze-tests> --gtest_filter=*/Gpu.*)
  set_tests_properties(emulated-gpu PROPERTIES FAIL_REGULAR_EXPRESSION "there is no GPU")
endif()
