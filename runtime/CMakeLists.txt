braze_layer(braze_runtime arena.cpp cpu/executor.cpp)
# This check reads a tag from before each function that is called, which generated kernels lack.
if(BRAZE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_compile_options(braze_runtime PRIVATE -fno-sanitize=function)
endif()
