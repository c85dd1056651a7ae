#pragma once

#include "tools/cli/files.h"

namespace braze::cli {

/// Such as "f32[1,3]".
std::string type_text(c10::ScalarType dtype, c10::IntArrayRef shape);

/// Random floats, and ones for the other types, which suit masks and most indices.
at::Tensor example_of(c10::ScalarType dtype, c10::IntArrayRef shape);

/// Sorts the values of --input by the inputs that they are for: by a leading "name=", or else in order. Those
/// of inputs that get none are empty.
std::vector<std::string> assign_inputs(const std::vector<std::string>& given,
                                       const std::vector<std::string>& names);

/// Takes a type, for which it makes an example, or the path of a .npy file.
at::Tensor parse_input(const std::string& given);

at::Tensor read_npy(const Path& path);

}  // namespace braze::cli
