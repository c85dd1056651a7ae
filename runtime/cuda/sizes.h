#pragma once

#include <span>

#include "runtime/cuda/program.h"

namespace braze::runtime::cuda {

/// The steps and the buffer plan of a program that has formulas, for one call. The result has no code.
Program with_sizes(const Program& program, std::span<const int64_t> symbols);

}  // namespace braze::runtime::cuda
