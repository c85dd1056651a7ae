# Finds LibTorch and defines Braze::libtorch. TorchConfig.cmake is not used, because that of a CUDA build
# demands a CUDA toolkit. The installed package includes this file too.

if(NOT TORCH_ROOT)
  # CMAKE_PREFIX_PATH may hold the folder itself or torch.utils.cmake_prefix_path.
  set(_braze_hints $ENV{TORCH_ROOT} ${Torch_ROOT})
  if(Torch_DIR)
    list(APPEND _braze_hints ${Torch_DIR}/../../..)
  endif()
  cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST _braze_prefixes)
  foreach(_braze_prefix IN LISTS CMAKE_PREFIX_PATH _braze_prefixes)
    list(APPEND _braze_hints ${_braze_prefix} ${_braze_prefix}/../..)
  endforeach()
  foreach(_braze_python python3 ${PROJECT_SOURCE_DIR}/.venv/bin/python)
    execute_process(
      COMMAND ${_braze_python} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE _braze_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(APPEND _braze_hints ${_braze_package})
  endforeach()
  foreach(_braze_hint IN LISTS _braze_hints)
    if(EXISTS ${_braze_hint}/lib/libtorch_cpu.so)
      file(REAL_PATH ${_braze_hint} _braze_hint)
      set(TORCH_ROOT ${_braze_hint} CACHE PATH "The LibTorch folder, or that of the torch package" FORCE)
      break()
    endif()
  endforeach()
endif()

set(_braze_version_header ${TORCH_ROOT}/include/torch/headeronly/version.h)
if(NOT EXISTS ${TORCH_ROOT}/lib/libtorch_cpu.so OR NOT EXISTS ${_braze_version_header})
  message(FATAL_ERROR "Braze needs LibTorch 2.11 or later and found none (TORCH_ROOT is '${TORCH_ROOT}'). "
                      "Pass -DTORCH_ROOT=<the folder that holds lib/libtorch_cpu.so>.")
endif()
file(STRINGS ${_braze_version_header} _braze_version_lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" BRAZE_TORCH_VERSION "${_braze_version_lines}")
list(JOIN BRAZE_TORCH_VERSION "." BRAZE_TORCH_VERSION)
if(BRAZE_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "Braze needs LibTorch 2.11 or later; ${TORCH_ROOT} holds ${BRAZE_TORCH_VERSION}.")
endif()

if(NOT TARGET Braze::libtorch)
  find_package(Threads REQUIRED)
  add_library(Braze::libtorch INTERFACE IMPORTED)
  target_include_directories(Braze::libtorch INTERFACE
    ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)
  target_link_libraries(Braze::libtorch INTERFACE
    ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so Threads::Threads)
  target_compile_features(Braze::libtorch INTERFACE cxx_std_20)
  # Later clang spells the enable_if of templates such as const_data_ptr<T> in another way than their compiler did.
  if(BRAZE_TORCH_VERSION VERSION_LESS 2.13)
    target_compile_options(Braze::libtorch INTERFACE
      "$<$<AND:$<COMPILE_LANG_AND_ID:CXX,Clang>,$<VERSION_GREATER:$<CXX_COMPILER_VERSION>,17>>:-fclang-abi-compat=17>")
  endif()
endif()
