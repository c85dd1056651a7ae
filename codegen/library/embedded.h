#pragma once

#include <string_view>

// Files that libbraze carries as data, so that an installation needs none beside it.
namespace braze::codegen {

std::string_view cpu_runtime_object();
/// Empty in a build without the CUDA toolkit.
std::string_view cuda_runtime_object();
std::string_view c_types_header();

}  // namespace braze::codegen
