#pragma once

#include "frontend/export/subject.h"
#include "tools/cli/pt2/schema.h"

namespace braze::cli {

/// What to do about a dynamic input for which there is no --input. All are kept dynamic, or none.
enum class Unfixed : uint8_t { Refuse, UseExample, KeepDynamic };

struct ChosenInputs {
  internal::NamedTensors examples;
  // Empty unless they are kept dynamic.
  std::vector<runtime::DynamicSize> sizes;
  std::vector<runtime::DynamicDim> dims;
};

/// Examples for the program's tensor inputs, with the strides of the export's own, and checked against all
/// that the export has assumed of their shapes.
ChosenInputs choose_inputs(const Json& program, const std::vector<std::string>& names,
                           const std::vector<std::string>& given, Unfixed unfixed);

}  // namespace braze::cli
