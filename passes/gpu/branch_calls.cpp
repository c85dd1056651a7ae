// call(a); call(b); call(c); kernel(a) -> call(a) beside; ... A weight's gradient waits for the optimizer, so
// a graph may compute it while the backward pass goes on.
#include "passes/passes.h"

namespace braze::passes {

using namespace ir;

void branch_calls(FuncOp function, const Target& /*target*/) {
  // Two, since an input's gradient may have the weight's between itself and its user.
  constexpr size_t kCallsPassed = 2;
  const auto calls = llvm::filter_to_vector(function.getOps<CallOp>(),
                                            [](CallOp call) { return call->hasAttr(kSettingsAttribute); });
  for (size_t number = 0; number + kCallsPassed < calls.size(); ++number) {
    CallOp call = calls[number];
    const bool is_needed_late =
        llvm::all_of(call.getBuffers()[call.getWritten().front()].getUsers(), [&](mlir::Operation* user) {
          return user == call || calls[number + kCallsPassed]->isBeforeInBlock(user);
        });
    if (is_needed_late) call->setAttr(kBesideAttribute, mlir::UnitAttr::get(call.getContext()));
  }
}

}  // namespace braze::passes
