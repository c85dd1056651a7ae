find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT EXISTS ${TORCH_ROOT}/lib/libtorch_python.so OR NOT EXISTS ${TORCH_ROOT}/version.py)
  message(FATAL_ERROR "The Python package needs the folder of the torch package, but TORCH_ROOT is '${TORCH_ROOT}'.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_ROOT}/version.py)
file(STRINGS ${TORCH_ROOT}/version.py torch_package_version REGEX "^__version__ = ")
string(REGEX REPLACE "^[^'\"]*['\"]([^'\"]*)['\"].*" "\\1" torch_package_version "${torch_package_version}")

# An importable package in the build folder, whose sources are links to those here.
set(site ${PROJECT_BINARY_DIR}/python)
configure_file(_build.py.in ${site}/braze/_build.py @ONLY)

# pybind11 comes with torch's headers.
Python_add_library(braze_extension MODULE WITH_SOABI
  extension/attempt.cpp extension/flatten.cpp extension/frame_slots.c extension/guards.cpp
  extension/instruction_events.cpp extension/interpreter.cpp extension/module.cpp extension/number_objects.cpp
  extension/number_site.cpp extension/numbers.cpp extension/reach.cpp extension/subject.cpp extension/tracer.cpp)
set_source_files_properties(extension/frame_slots.c PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
braze_configure(braze_extension)
target_link_libraries(braze_extension PRIVATE Braze::braze ${TORCH_ROOT}/lib/libtorch_python.so)
target_precompile_headers(braze_extension REUSE_FROM braze_frontend)
set_target_properties(braze_extension PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${site}/braze DEFINE_SYMBOL "")

if(SKBUILD)
  set_target_properties(braze braze-command braze_extension PROPERTIES
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib" INSTALL_RPATH_USE_LINK_PATH OFF)
  install(TARGETS braze braze-command braze_extension LIBRARY DESTINATION braze RUNTIME DESTINATION braze)
  if(TARGET braze-capture)
    set_target_properties(braze-capture PROPERTIES
      INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib" INSTALL_RPATH_USE_LINK_PATH OFF)
    install(TARGETS braze-capture LIBRARY DESTINATION braze)
  endif()
  install(PROGRAMS packaging/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME braze)
  install(FILES ${site}/braze/_build.py DESTINATION braze)
  # The wheel holds LLVM's code, and so its licence.
  install(FILES ${BRAZE_LLVM_LICENSE} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME LLVM.txt OPTIONAL)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} braze/*.py braze/*.pyi braze/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${site}/${source} SYMBOLIC)
endforeach()
# What pip would write from pyproject.toml, so that torch.compile finds the back end.
file(WRITE ${site}/braze.dist-info/METADATA "Metadata-Version: 2.1\nName: braze\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${site}/braze.dist-info/entry_points.txt "[torch_dynamo_backends]\nbraze = braze._backend:compile_graph\n")
