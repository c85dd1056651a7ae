#include "frontend/execution/cpu/prepared_weights.h"

#include "frontend/support/fork.h"
#include "runtime/resources.h"

namespace braze::internal {
namespace {

constexpr int64_t kShareOfMemory = 8;

struct Keepers {
  ForkSafeMutex mutex;  ///< Guards their copies too.
  std::list<PreparedWeights*> latest_first;
};

Keepers& keepers() {
  static auto* const instance = new Keepers();
  return *instance;
}

}  // namespace

int64_t PreparedWeights::limit() { return runtime::memory_limit() / kShareOfMemory; }

PreparedWeights::PreparedWeights() {
  const std::scoped_lock lock(keepers().mutex);
  place_ = keepers().latest_first.insert(keepers().latest_first.begin(), this);
}

PreparedWeights::~PreparedWeights() {
  const std::scoped_lock lock(keepers().mutex);
  keepers().latest_first.erase(place_);
}

std::shared_ptr<const PreparedWeights::Copy> PreparedWeights::provide(
    const runtime::Program& program, c10::function_ref<std::vector<Stamp>()> stamp,
    std::vector<void*>& arguments, const runtime::Host& host) {
  std::vector<Stamp> stamps = stamp();
  std::shared_ptr<Copy> copy;
  {
    const std::scoped_lock lock(keepers().mutex);
    keepers().latest_first.splice(keepers().latest_first.begin(), keepers().latest_first, place_);
    if (copy_ && copy_->stamps == stamps) {
      runtime::add_prepared_arguments(program, copy_->memory, arguments);
      return copy_;
    }
    // Another thread may be running on the old copy.
    if (copy_.use_count() == 1) copy = std::move(copy_);
  }
  std::vector<bool> stale(program.argument_count, copy == nullptr);
  if (!copy) copy = std::make_shared<Copy>();
  for (size_t i = 0; i < copy->stamps.size(); ++i) stale[i] = copy->stamps[i] != stamps[i];
  runtime::add_prepared_arguments(program, copy->memory, arguments);
  runtime::prepare(program, arguments, std::move(stale), host);
  copy->bytes = program.prepared_bytes;
  // Another thread or process may have been writing meanwhile, and may go on to write back what was there.
  copy->stamps = stamp();
  for (size_t i = 0; i < stamps.size(); ++i) {
    if (copy->stamps[i] != stamps[i]) copy->stamps[i] = {};
  }
  keep(copy);
  return copy;
}

void PreparedWeights::keep(std::shared_ptr<Copy> copy) {
  static const int64_t kLimit = limit();
  const std::scoped_lock lock(keepers().mutex);
  copy_ = std::move(copy);
  int64_t bytes = 0;
  for (PreparedWeights* keeper : keepers().latest_first) {
    bytes += keeper->copy_ ? keeper->copy_->bytes : 0;
    if (bytes > kLimit && keeper != this) keeper->copy_.reset();
  }
}

}  // namespace braze::internal
