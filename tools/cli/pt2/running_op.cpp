#include "tools/cli/pt2/running_op.h"

#include <utility>

#include "frontend/support/interpreter.h"

namespace braze::cli {
namespace {

thread_local const std::string* running = nullptr;

// It has no lock, no optimizers and no slices of storages.
constexpr internal::Interpreter kInterpreter = {
    .unlock = []() -> void* { return nullptr; },
    .user_line = [] { return running != nullptr ? "in " + *running : std::string(); },
    .is_in_optimizer = [] { return false; },
    .slice_deleter = [](void*) {}};

}  // namespace

RunningOp::RunningOp(const std::string& name) : outer_(std::exchange(running, &name)) {
  [[maybe_unused]] static const bool kIsSet = (internal::set_interpreter(&kInterpreter), true);
}

RunningOp::~RunningOp() { running = outer_; }

}  // namespace braze::cli
