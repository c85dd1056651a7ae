#include "runtime/library/team.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <sched.h>
#include <set>

#include "runtime/affinity.h"
#include "runtime/resources.h"

namespace braze::runtime {
namespace {

// Waking a thread takes longer than many steps do, so it stays awake this long for the next call.
constexpr std::chrono::microseconds kPatience{500};

void await_change(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto end = std::chrono::steady_clock::now() + kPatience;
  while (value.load(std::memory_order_acquire) == old) {
    if (std::chrono::steady_clock::now() > end) value.wait(old);
  }
}

}  // namespace

Team::Team(int size) {
  const Processors processors = processors_for_helpers();
  try {
    for (int thread = 1; thread < size; ++thread) {
      helpers_.emplace_back([=, this] {
        run_on(processors);
        serve(thread, size);
      });
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

Team::~Team() { dismiss(); }

void Team::dismiss() {
  work_ = nullptr;
  ++round_;
  round_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Team::run(const std::function<void(int, int)>& work) {
  work_ = &work;
  busy_ = helpers_.size();
  ++round_;
  round_.notify_all();
  work(0, static_cast<int>(helpers_.size()) + 1);
  while (const uint32_t busy = busy_) await_change(busy_, busy);
}

void Team::serve(int thread, int size) {
  for (uint32_t round = 0;; ++round) {
    await_change(round_, round);
    if (work_ == nullptr) return;
    (*work_)(thread, size);
    if (--busy_ == 0) busy_.notify_one();
  }
}

int default_team_size() {
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    const int64_t count = std::strtol(text, nullptr, 10);
    if (count > 0 && count <= CPU_SETSIZE) return static_cast<int>(count);
  }
  std::set<int> cores;
  for (const int cpu : processors_for_helpers()) {
    std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                           "/topology/thread_siblings_list");
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  return static_cast<int>(within_cpu_quota(std::ssize(cores)));
}

}  // namespace braze::runtime
