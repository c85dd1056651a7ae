#pragma once

#include <span>

#include "runtime/program.h"

namespace braze::runtime {

/// The value of each formula.
std::vector<int64_t> evaluate(std::span<const Formula> formulas, std::span<const int64_t> symbols);

/// The steps and the buffer plan of a program that has formulas, for one call. The result owns no code.
Program with_sizes(const Program& program, std::span<const int64_t> symbols);

}  // namespace braze::runtime
