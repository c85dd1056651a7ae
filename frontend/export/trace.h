#pragma once

#include "frontend/export/sandbox.h"

namespace braze::internal {

std::string cannot_generate(const OpInfo& op, const std::string& why);
inline constexpr const char* kRewrite =
    "Write the model with other ops, or use compile(), which leaves this one to LibTorch.";

/// One whole call as one record, with its random ops and step counters.
class Trace final : public Listener {
 public:
  /// `lasting` are the inputs and the state. The host may look at nothing that follows from them, but Adam
  /// itself may read its `counts`.
  Trace(Sandbox& sandbox, const StorageSet& lasting, const StorageSet& counts)
      : sandbox_(sandbox), lasting_(lasting), varying_(lasting), counts_(counts) {}

  /// Ends with a dense copy of each result.
  void run(const Subject& subject, const std::vector<at::Tensor>& inputs);

  void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) override;
  void before_host_access(c10::StorageImpl* storage) override;

  c10::StorageImpl* storage_in(size_t slot) const { return slots[slot].storage._unsafe_get_target(); }
  bool is_uninitialised(size_t slot) const { return allocated_.contains(storage_in(slot)); }

  Record record;
  SlotTable slots;
  std::vector<Signature> signatures;  ///< For each op.
  std::vector<Number> numbers;
  NamedTensors outputs;
  /// By slot: what a storage that is neither input nor state held when an op first used it.
  std::unordered_map<size_t, std::string> constants;
  /// Why the record does not stand for the call, each with a remedy.
  std::vector<std::string> obstacles;

 private:
  void add_obstacle(const std::string& cause, const char* remedy);
  bool needs_recording(const OpInfo& op, Arguments arguments, bool varies);
  void add_op(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

  Sandbox& sandbox_;
  const StorageSet& lasting_;
  StorageSet varying_;
  const StorageSet& counts_;
  StorageSet allocated_;
  /// The slots that the host has a pointer to, and what they held after the last op.
  std::unordered_map<const c10::StorageImpl*, std::string> exposed_;
  std::deque<RecordedOp> ops_;
};

}  // namespace braze::internal
