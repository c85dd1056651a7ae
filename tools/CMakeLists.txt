find_package(CLI11 2 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(BRAZE_MINIZIP NAMES libminizip.a minizip REQUIRED)

# All of the command but its arguments, so that tests can call the readers.
add_library(braze_commands STATIC
  cli/archive.cpp cli/commands.cpp cli/files.cpp cli/flat_zip.cpp cli/given_inputs.cpp cli/model_file.cpp
  cli/npy.cpp cli/safetensors.cpp cli/summary.cpp
  cli/pt2/arithmetic.cpp cli/pt2/contents.cpp cli/pt2/expressions.cpp cli/pt2/graph.cpp cli/pt2/layout.cpp
  cli/pt2/operand.cpp cli/pt2/pickle.cpp cli/pt2/program.cpp cli/pt2/running_op.cpp cli/pt2/saved_tensors.cpp
  cli/pt2/schema.cpp cli/pt2/shapes.cpp cli/pt2/weights.cpp)
braze_configure(braze_commands)
target_link_libraries(braze_commands PUBLIC Braze::braze nlohmann_json::nlohmann_json PRIVATE ${BRAZE_MINIZIP} ZLIB::ZLIB)
target_precompile_headers(braze_commands REUSE_FROM braze_frontend)

add_executable(braze-command cli/main.cpp)
braze_configure(braze-command)
target_compile_definitions(braze-command PRIVATE BRAZE_VERSION="${PROJECT_VERSION}")
target_link_libraries(braze-command PRIVATE braze_commands CLI11::CLI11)
set_target_properties(braze-command PROPERTIES OUTPUT_NAME braze)
if(SKBUILD)
  return()
endif()

add_executable(braze-opt braze_opt.cpp)
braze_configure(braze-opt)
target_link_libraries(braze-opt PRIVATE braze_passes)
target_precompile_headers(braze-opt REUSE_FROM braze_ir)
