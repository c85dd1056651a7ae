# Finds MLIR 22 and defines braze_mlir, which links the shared libMLIR and libLLVM.

find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22 OR NOT TARGET MLIR OR NOT TARGET LLVM)
  message(FATAL_ERROR "Braze needs LLVM and MLIR 22 as shared libraries (on Debian: libmlir-22-dev, "
                      "mlir-22-tools, llvm-22-dev). Pass -DMLIR_DIR=<prefix>/lib/cmake/mlir.")
endif()
find_program(BRAZE_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_library(braze_mlir INTERFACE)
target_include_directories(braze_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(braze_mlir INTERFACE MLIR LLVM)
