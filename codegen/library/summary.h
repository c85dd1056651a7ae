#pragma once

#include "codegen/library/package.h"

namespace braze::codegen {

inline constexpr const char* kSummarySection = ".braze";

/// docs/cli.md describes its keys, which are part of the format.
std::string write_summary(const Package& package, const Compilation& compilation,
                          const LibraryOptions& options, const std::vector<std::string>& features);

}  // namespace braze::codegen
