set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir}/ir)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE tablegen_includes)

foreach(kind dialect op enum)
  foreach(part decls defs)
    set(output ${generated_dir}/ir/${kind}_${part}.inc)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${BRAZE_TABLEGEN} -gen-${kind}-${part} ${tablegen_includes} ${CMAKE_CURRENT_SOURCE_DIR}/ops.td -o ${output}
      DEPENDS ops.td)
    list(APPEND generated ${output})
  endforeach()
endforeach()

braze_layer(braze_ir access.cpp affine.cpp attention.cpp builder.cpp index.cpp marks.cpp moves.cpp ops.cpp polynomial.cpp
  size.cpp ${generated})
target_include_directories(braze_ir SYSTEM PUBLIC ${generated_dir})
target_link_libraries(braze_ir PUBLIC braze_mlir)
target_precompile_headers(braze_ir PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/LLVMIR/LLVMDialect.h>
  <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/IRMapping.h> <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h>)
