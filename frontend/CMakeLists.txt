add_library(braze_frontend OBJECT
  api/attempt.cpp api/call.cpp api/function.cpp api/report.cpp
  capture/account.cpp capture/backward.cpp capture/callers.cpp capture/compiling.cpp capture/data_hooks.cpp
  capture/describe.cpp capture/difference.cpp capture/dispatch.cpp capture/foreign_memory.cpp capture/forerunner.cpp capture/foresight.cpp capture/gpu_draws.cpp
  capture/listener.cpp capture/matmuls.cpp capture/op_table.cpp capture/packing.cpp capture/recorder.cpp capture/records.cpp
  capture/recurrent.cpp capture/recurrent_layer.cpp capture/session.cpp capture/site.cpp capture/slots.cpp
  capture/steadiness.cpp capture/substitutes.cpp capture/variety.cpp
  execution/arenas.cpp execution/best_times.cpp execution/check.cpp execution/executable.cpp execution/indices.cpp
  execution/libtorch_ops.cpp execution/step_timer.cpp execution/undo_log.cpp
  execution/bernoulli.cpp execution/cpu/cpu_executable.cpp execution/head_start.cpp execution/cpu/loop.cpp execution/cpu/output_pool.cpp execution/cpu/packs.cpp
  execution/cpu/prepared_weights.cpp execution/cpu/rehearsal.cpp
  export/blocks.cpp export/capture.cpp export/examples.cpp export/export.cpp export/holdings.cpp export/library.cpp
  export/output_file.cpp export/package.cpp export/probe.cpp export/sandbox.cpp export/tape_in_graph.cpp export/trace.cpp
  export/variants.cpp
  lowering/activations.cpp lowering/amx.cpp lowering/attention.cpp lowering/convolution.cpp lowering/dropout.cpp lowering/elementwise.cpp
  lowering/factories.cpp lowering/grid_sampling.cpp lowering/indexing.cpp lowering/losses.cpp lowering/lower.cpp lowering/math.cpp
  lowering/matmul.cpp lowering/movement.cpp lowering/normalization.cpp lowering/op.cpp lowering/optimizers.cpp
  lowering/pooling.cpp lowering/quantized.cpp lowering/random.cpp lowering/recurrent.cpp lowering/reductions.cpp lowering/resampling.cpp
  lowering/rules.cpp
  measure/compare.cpp measure/profile.cpp measure/table.cpp
  patterns/draws.cpp patterns/families.cpp patterns/generalize.cpp patterns/guesser.cpp patterns/pattern.cpp patterns/simplify.cpp
  patterns/size_rules.cpp
  record/record.cpp record/scan.cpp record/tree.cpp
  replay/arithmetic.cpp replay/autograd_part.cpp replay/history.cpp replay/replayed_node.cpp replay/spare_gradients.cpp
  replay/compare.cpp replay/conclusion.cpp replay/flat.cpp replay/formulas.cpp replay/inputs.cpp
  replay/observer.cpp replay/optimizers.cpp replay/plan.cpp replay/replay.cpp replay/replayer.cpp replay/rollback.cpp
  replay/tape.cpp replay/watchlist.cpp
  storage/memory.cpp storage/ownership.cpp storage/stamp.cpp storage/table.cpp
  support/background.cpp support/fork.cpp support/gpu.cpp support/heap.cpp support/interpreter.cpp support/settings.cpp
  support/switches.cpp support/threads.cpp)
braze_configure(braze_frontend)
target_include_directories(braze_frontend PRIVATE include)
target_link_libraries(braze_frontend PRIVATE Braze::libtorch nlohmann_json::nlohmann_json)
target_precompile_headers(braze_frontend PRIVATE <torch/torch.h> <torch/script.h> <nlohmann/json.hpp>)

add_library(braze SHARED $<TARGET_OBJECTS:braze_frontend>)
add_library(Braze::braze ALIAS braze)
# A wheel cannot hold the links of a versioned library.
if(NOT SKBUILD)
  set_target_properties(braze PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
target_include_directories(braze PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(braze PUBLIC Braze::libtorch PRIVATE braze_codegen ${CMAKE_DL_LIBS})
if(TARGET braze_cuda_runtime)
  target_sources(braze_frontend PRIVATE
    execution/gpu/attention.cpp execution/gpu/devices.cpp execution/gpu/gpu_executable.cpp
    execution/gpu/loaded_program.cpp execution/gpu/stream_arena.cpp execution/gpu/tuning.cpp)
  target_link_libraries(braze_frontend PRIVATE braze_cuda_headers)
  target_link_libraries(braze PRIVATE braze_cuda_runtime)
  if(EXISTS ${TORCH_ROOT}/lib/libtorch_cuda.so)
    add_library(braze-capture MODULE execution/gpu/capture.cpp)
    braze_configure(braze-capture)
    target_link_libraries(braze-capture PRIVATE
      braze_cuda_headers Braze::libtorch ${TORCH_ROOT}/lib/libc10_cuda.so ${TORCH_ROOT}/lib/libtorch_cuda.so)
    add_dependencies(braze braze-capture)
  endif()
else()
  target_sources(braze_frontend PRIVATE execution/gpu/no_driver.cpp)
endif()
# LibTorch keeps pointers into the library, so it must never be unloaded.
target_link_options(braze PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
# Programs bring the sanitizers' symbols.
if(NOT BRAZE_SANITIZE)
  target_link_options(braze PRIVATE LINKER:-z,defs)
endif()
# The disk cache tells builds apart by this.
target_link_options(braze PRIVATE LINKER:--build-id=sha1)
