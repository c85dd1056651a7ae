# The toolchain that tools/setup installs, for `cmake -C`.
set(CMAKE_C_COMPILER clang-22 CACHE STRING "")
set(CMAKE_CXX_COMPILER clang++-22 CACHE STRING "")
# ccache needs this leeway to cache files that use a precompiled header.
set(CMAKE_CXX_COMPILER_LAUNCHER "env;CCACHE_SLOPPINESS=pch_defines,time_macros;ccache" CACHE STRING "")
set(CMAKE_EXE_LINKER_FLAGS -fuse-ld=lld-22 CACHE STRING "")
set(CMAKE_SHARED_LINKER_FLAGS -fuse-ld=lld-22 CACHE STRING "")
