braze_layer(braze_runtime arena.cpp cpu/executor.cpp)
# This check reads a tag from before each function that is called, which generated kernels lack.
if(BRAZE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_compile_options(braze_runtime PRIVATE -fno-sanitize=function)
endif()

# What every compiled library is linked with, as one object file that libbraze carries as data.
add_library(braze_library_parts OBJECT
  arena.cpp cpu/executor.cpp library/entry_points.cpp library/model.cpp library/team.cpp)
braze_configure(braze_library_parts)
target_compile_options(braze_library_parts PRIVATE -O2 -g0 -fno-sanitize=all -fno-lto)
set(BRAZE_LIBRARY_RUNTIME ${CMAKE_CURRENT_BINARY_DIR}/library_runtime.o)
add_custom_command(
  OUTPUT ${BRAZE_LIBRARY_RUNTIME}
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib $<TARGET_OBJECTS:braze_library_parts> -o ${BRAZE_LIBRARY_RUNTIME}
  DEPENDS braze_library_parts $<TARGET_OBJECTS:braze_library_parts>
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(braze_library_runtime DEPENDS ${BRAZE_LIBRARY_RUNTIME})
set(BRAZE_LIBRARY_RUNTIME ${BRAZE_LIBRARY_RUNTIME} PARENT_SCOPE)
