#include "frontend/record/scan.h"

#include <algorithm>
#include <numeric>

#include <c10/util/Exception.h>

namespace braze::internal::scan {

bool are_batch_sizes(std::span<const int64_t> sizes, int64_t batch, int64_t rows) {
  return !sizes.empty() && sizes.front() == batch && sizes.back() > 0 &&
         std::ranges::is_sorted(sizes, std::greater()) && std::reduce(sizes.begin(), sizes.end()) == rows;
}

std::vector<Step> steps_of(std::span<const int64_t> batch_sizes, int64_t batch, int64_t rows, bool descends) {
  TORCH_CHECK(batch_sizes.empty() ? rows % batch == 0 : are_batch_sizes(batch_sizes, batch, rows),
              "Braze: the batch sizes of a recurrent layer do not fit its input.");
  std::vector<Step> steps;
  for (int64_t first = 0; first < rows; first += steps.back().rows)
    steps.push_back({first, batch_sizes.empty() ? batch : batch_sizes[steps.size()]});
  if (descends) std::ranges::reverse(steps);
  return steps;
}

}  // namespace braze::internal::scan
