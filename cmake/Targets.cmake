# Settings that every target of the project shares.

function(braze_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -fPIC)
  # Programs are built as PIC too, so that they can share a precompiled header with libraries.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # Without a timestamp, ccache can reuse a precompiled header.
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()

# One layer of the compiler, linked into libbraze and the tools.
function(braze_layer target)
  add_library(${target} STATIC ${ARGN})
  braze_configure(${target})
endfunction()

# A program that uses Braze as its users do.
function(braze_program target)
  add_executable(${target} ${ARGN})
  braze_configure(${target})
  target_link_libraries(${target} PRIVATE Braze::braze)
  target_precompile_headers(${target} REUSE_FROM braze_frontend)
endfunction()
