#include "frontend/capture/shape_filter.h"

#include <algorithm>
#include <utility>

namespace braze::internal {
namespace {

constexpr size_t kMaxSeen = 4096;
constexpr int kFreeSurprises = 4;
constexpr int kMaxPauseDoublings = 6;

}  // namespace

bool ShapeFilter::admits(size_t shapes) {
  if (seen_.size() >= kMaxSeen) seen_.clear();
  if (std::exchange(last_shapes_, shapes) != shapes) surprises_ = pause_ = 0;
  if (seen_.insert(shapes).second) return false;
  if (pause_ == 0) return true;
  --pause_;
  return false;
}

void ShapeFilter::note_outcome(bool was_new) {
  surprises_ = was_new && is_wary() ? std::min(surprises_ + 1, kFreeSurprises + kMaxPauseDoublings) : 0;
  pause_ = surprises_ > kFreeSurprises ? 1 << (surprises_ - kFreeSurprises) : 0;
  doubt_ = std::clamp(doubt_ + (was_new ? 1 : -1), 0, kWary);
}

}  // namespace braze::internal
