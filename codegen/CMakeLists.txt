braze_layer(braze_codegen
  assemble.cpp compile.cpp disk_cache.cpp dump.cpp emitter.cpp library_functions.cpp math_functions.cpp
  scalar_rules.cpp step_summary.cpp
  cpu/blocked_loops.cpp cpu/body.cpp cpu/contraction.cpp cpu/elementwise.cpp cpu/jit.cpp cpu/kernel.cpp
  cpu/kernel_archive.cpp cpu/kernel_library.cpp
  cpu/lower_to_llvm.cpp cpu/machine.cpp cpu/memory.cpp cpu/move.cpp cpu/reduction.cpp
  cpu/tile.cpp cpu/tile_plan.cpp cpu/transpose.cpp
  library/build.cpp library/embedded.cpp library/header.cpp library/linker.cpp library/mlir_file.cpp
  library/plain_function.cpp library/summary.cpp
  tuning/sites.cpp tuning/trial.cpp tuning/tune.cpp)
target_link_libraries(braze_codegen PRIVATE braze_passes PUBLIC braze_runtime)
target_precompile_headers(braze_codegen REUSE_FROM braze_ir)

set(c_types ${PROJECT_SOURCE_DIR}/runtime/library/c_types.h)
add_dependencies(braze_codegen braze_library_runtime)
set_source_files_properties(library/embedded.cpp PROPERTIES
  COMPILE_DEFINITIONS "BRAZE_RUNTIME_OBJECT=\"${BRAZE_LIBRARY_RUNTIME}\";BRAZE_C_TYPES_HEADER=\"${c_types}\""
  OBJECT_DEPENDS "${BRAZE_LIBRARY_RUNTIME};${c_types}"
  SKIP_PRECOMPILE_HEADERS ON)
