#pragma once

#include <map>

#include "tools/cli/files.h"

namespace braze::cli {

/// In either order and either byte order.
at::Tensor parse_npy(std::string_view file);
/// NumPy has no bfloat16, so that is written as float32.
std::string format_npy(const at::Tensor& tensor);

std::map<std::string, at::Tensor> parse_safetensors(std::string_view file);

}  // namespace braze::cli
