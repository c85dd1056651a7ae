#include "runtime/cuda/race.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

namespace braze::runtime::cuda {
namespace {

constexpr int kTurns = 3;
constexpr int kRunsInTurn = 4;
constexpr float kLeastGain = 1.03F;

}  // namespace

Owned<CUevent> create_event() {
  return make_owned(driver().cuEventDestroy, driver().cuEventCreate, unsigned{CU_EVENT_DEFAULT});
}

bool can_run(size_t way, const std::function<void(size_t)>& enqueue) {
  try {
    enqueue(way);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

size_t race(size_t count, CUstream stream, const std::function<void(size_t)>& enqueue) {
  std::vector<size_t> runners;
  for (size_t way = 0; way < count; ++way) {
    if (can_run(way, enqueue)) runners.push_back(way);
  }
  // This raises the first one's error.
  if (runners.empty()) enqueue(0);
  if (runners.size() <= 1) return runners.empty() ? 0 : runners.front();

  const Owned<CUevent> start = create_event();
  const Owned<CUevent> end = create_event();
  std::vector<float> best(count, INFINITY);
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const size_t way : runners) {
      driver().cuEventRecord(start.get(), stream);
      for (int run = 0; run < kRunsInTurn; ++run) enqueue(way);
      driver().cuEventRecord(end.get(), stream);
      driver().cuEventSynchronize(end.get());
      float milliseconds = 0;
      driver().cuEventElapsedTime(&milliseconds, start.get(), end.get());
      best[way] = std::min(best[way], milliseconds);
    }
  }
  best.front() /= kLeastGain;
  return std::ranges::min_element(best) - best.begin();
}

}  // namespace braze::runtime::cuda
