#pragma once

#include "frontend/export/subject.h"
#include "tools/cli/pt2/schema.h"

namespace braze::cli {

/// What to do about a dynamic input for which there is no --input.
enum class Unfixed : uint8_t { Refuse, UseExample };

/// Examples for the program's tensor inputs, with the strides of the export's own, and checked against all
/// that the export has assumed of their shapes.
internal::NamedTensors choose_inputs(const Json& program, const std::vector<std::string>& names,
                                     const std::vector<std::string>& given, Unfixed unfixed);

}  // namespace braze::cli
