set(cpu_sources affinity.cpp arena.cpp cpu/executor.cpp resources.cpp)
set(size_sources library/choice.cpp sizes.cpp)
braze_layer(braze_runtime ${cpu_sources} ${size_sources})
target_link_libraries(braze_runtime PRIVATE ${CMAKE_DL_LIBS})
# This check reads a tag from before each function that is called, which generated kernels lack.
if(BRAZE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_compile_options(braze_runtime PRIVATE -fno-sanitize=function)
endif()

# What a compiled library is linked with, as one object file that libbraze carries as data.
function(braze_library_runtime device)
  set(parts braze_${device}_library_parts)
  set(object ${PROJECT_BINARY_DIR}/runtime/${device}_library.o)
  add_library(${parts} OBJECT
    library/entry_points.cpp library/model.cpp library/${device}_engine.cpp ${size_sources} ${ARGN})
  braze_configure(${parts})
  target_compile_options(${parts} PRIVATE -O2 -g0 -fno-sanitize=all -fno-lto)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib $<TARGET_OBJECTS:${parts}> -o ${object}
    DEPENDS ${parts} $<TARGET_OBJECTS:${parts}>
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(braze_${device}_library DEPENDS ${object})
endfunction()

braze_library_runtime(cpu ${cpu_sources} library/team.cpp)
if(TARGET braze_cuda_headers)
  set(cuda_sources
    cuda/action.cpp cuda/api.cpp cuda/catalog.cpp cuda/convolution.cpp cuda/device.cpp cuda/engines.cpp
    cuda/executor.cpp cuda/graph.cpp cuda/matmul.cpp cuda/race.cpp)
  braze_layer(braze_cuda_runtime ${cuda_sources} cuda/sizes.cpp)
  target_link_libraries(braze_cuda_runtime PUBLIC braze_cuda_headers braze_runtime)
  braze_library_runtime(cuda ${cuda_sources})
  target_link_libraries(braze_cuda_library_parts PRIVATE braze_cuda_headers)
endif()
