#include "frontend/execution/arenas.h"

namespace braze::internal {

ArenaPool::Loan ArenaPool::lend() {
  const auto give_back = [this](runtime::Arena* arena) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace_back(arena);
  };
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return {new runtime::Arena(), give_back};
  Loan arena(idle_.back().release(), give_back);
  idle_.pop_back();
  return arena;
}

GpuArena& ArenaPool::on(c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  return by_stream_[stream];
}

}  // namespace braze::internal
