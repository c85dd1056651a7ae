braze_layer(braze_codegen
  assemble.cpp body.cpp compile.cpp disk_cache.cpp dump.cpp emitter.cpp formulas.cpp hazards.cpp library_functions.cpp
  llvm_code.cpp math_functions.cpp memory.cpp pass_runner.cpp philox.cpp probes.cpp scalar_rules.cpp step_summary.cpp
  cpu/attention.cpp cpu/block_product.cpp
  cpu/blocked_loops.cpp cpu/contraction.cpp cpu/elementwise.cpp cpu/epilogue.cpp
  cpu/jit.cpp cpu/kernel.cpp cpu/kernel_archive.cpp
  cpu/kernel_library.cpp cpu/lower_to_llvm.cpp cpu/machine.cpp cpu/move.cpp cpu/multiply_add.cpp cpu/reduction.cpp
  cpu/stream.cpp cpu/stream_plan.cpp cpu/tile.cpp cpu/tile_plan.cpp cpu/transpose.cpp
  cuda/assertion.cpp cuda/block.cpp cuda/compile.cpp cuda/elementwise.cpp cuda/launch.cpp cuda/move.cpp cuda/ptx.cpp
  cuda/reduction.cpp cuda/scan.cpp
  library/build.cpp library/coverage.cpp library/embedded.cpp library/header.cpp library/image_writer.cpp
  library/linker.cpp library/mlir_file.cpp library/plain_function.cpp library/summary.cpp
  tuning/sites.cpp tuning/trial.cpp tuning/tune.cpp)
target_link_libraries(braze_codegen PRIVATE braze_passes PUBLIC braze_runtime)
target_precompile_headers(braze_codegen REUSE_FROM braze_ir)
set_source_files_properties(cuda/ptx.cpp PROPERTIES COMPILE_DEFINITIONS "BRAZE_CUDA_TOOLKIT=\"${BRAZE_CUDA_TOOLKIT}\"")

set(c_types ${PROJECT_SOURCE_DIR}/runtime/library/c_types.h)
set(cpu_runtime ${PROJECT_BINARY_DIR}/runtime/cpu_library.o)
set(cuda_runtime ${PROJECT_BINARY_DIR}/runtime/cuda_library.o)
add_dependencies(braze_codegen braze_cpu_library)
if(TARGET braze_cuda_library)
  add_dependencies(braze_codegen braze_cuda_library)
else()
  set(cuda_runtime ${CMAKE_CURRENT_BINARY_DIR}/no_runtime)
  file(CONFIGURE OUTPUT ${cuda_runtime} CONTENT "")
endif()
set_source_files_properties(library/embedded.cpp PROPERTIES
  COMPILE_DEFINITIONS
    "BRAZE_CPU_RUNTIME=\"${cpu_runtime}\";BRAZE_CUDA_RUNTIME=\"${cuda_runtime}\";BRAZE_C_TYPES_HEADER=\"${c_types}\""
  OBJECT_DEPENDS "${cpu_runtime};${cuda_runtime};${c_types}"
  SKIP_PRECOMPILE_HEADERS ON)
