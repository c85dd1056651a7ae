#pragma once

#include <filesystem>

#include "benchmarks/workloads.h"

namespace braze::benchmarks {

/// Standardised images of shape [n, 1, 28, 28], and their labels. `part` is "train" or "t10k".
Batch load_fashion_mnist(const std::filesystem::path& folder, const std::string& part);

}  // namespace braze::benchmarks
