#pragma once

#include "codegen/library/package.h"

namespace braze::codegen {

inline constexpr const char* kSummarySection = ".braze";

/// What compiling has shown.
struct Figures {
  std::vector<std::string> features;
  int64_t kernels = 0;
  std::vector<StepSummary> steps;
  int64_t prepared_bytes = 0;
  int64_t temporary_bytes = 0;
};

/// docs/cli.md describes its keys, which are part of the format.
std::string write_summary(const Package& package, const LibraryOptions& options, const Figures& figures);

}  // namespace braze::codegen
