# Finds MLIR 22 and defines braze_mlir, which links the shared libMLIR and libLLVM, or their static archives.

find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22 OR NOT (BRAZE_STATIC_LLVM OR (TARGET MLIR AND TARGET LLVM)))
  message(FATAL_ERROR "Braze needs LLVM and MLIR 22 to build (on Debian: libmlir-22-dev, mlir-22-tools, "
                      "llvm-22-dev). Pass -DMLIR_DIR=<prefix>/lib/cmake/mlir.")
endif()
find_program(BRAZE_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_library(braze_mlir INTERFACE)
target_include_directories(braze_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
if(NOT BRAZE_STATIC_LLVM)
  target_link_libraries(braze_mlir INTERFACE MLIR LLVM)
  return()
endif()

# The packages' own targets for these archives would link the shared libLLVM.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a ${LLVM_LIBRARY_DIR}/libPolly*.a)
if(NOT archives MATCHES "libMLIRIR.a" OR NOT archives MATCHES "libLLVMCore.a")
  message(FATAL_ERROR "BRAZE_STATIC_LLVM needs the static archives of LLVM and MLIR in ${LLVM_LIBRARY_DIR}.")
endif()
target_link_libraries(braze_mlir INTERFACE -Wl,--start-group ${archives} -Wl,--end-group z zstd)
target_link_options(braze_mlir INTERFACE LINKER:--gc-sections)
find_file(BRAZE_LLVM_LICENSE NAMES LICENSE.TXT copyright
  PATHS ${LLVM_INCLUDE_DIRS}/llvm/Support /usr/share/doc/llvm-22-dev NO_DEFAULT_PATH)
