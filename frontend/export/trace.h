#pragma once

#include "frontend/export/sandbox.h"
#include "frontend/replay/formulas.h"

namespace braze::internal {

std::string cannot_generate(const OpInfo& op, const std::string& why);
inline constexpr const char* kRewrite =
    "Write the model with other ops, or use compile(), which leaves this one to LibTorch.";

/// One whole call as one record, with its random ops and step counters.
class Trace final : public Listener {
 public:
  /// The host has taken a value from a tensor.
  struct Read {
    WeakStorage storage;
    int64_t offset = 0;
    size_t ops_before = 0;
    bool varies = false;
    bool is_by_optimizer = false;  ///< One of PyTorch's own.
    std::string place;
  };
  /// A slot of one element that the host has filled.
  struct Fill {
    int32_t slot = 0;
    size_t ops_before = 0;
  };

  /// `lasting` are the inputs and the state. What follows from them, the host may only compute with.
  /// Optimizers keep numbers in the `counts`.
  Trace(Sandbox& sandbox, const StorageSet& lasting, const StorageSet& counts)
      : sandbox_(sandbox), lasting_(lasting), varying_(lasting), counts_(counts) {}

  /// Ends with a dense copy of each result.
  void run(const Subject& subject, const std::vector<at::Tensor>& inputs);

  void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) override;
  void before_host_access(c10::StorageImpl* storage) override;

  std::span<const HostNumber> values_read() const override { return values_read_; }

  /// The numbers of the record, and then its fills.
  std::vector<NumberUse> uses() const;
  Sample sample() const;

  c10::StorageImpl* storage_in(size_t slot) const { return slots[slot].storage._unsafe_get_target(); }
  /// Negative if the value is a constant to the record.
  int32_t slot_of(const Read& read) const {
    return read.varies ? slots.find(read.storage._unsafe_get_target()) : -1;
  }
  bool is_uninitialised(size_t slot) const { return allocated_.contains(storage_in(slot)); }

  Record record;
  SlotTable slots;
  std::vector<Signature> signatures;  ///< For each op.
  std::vector<Number> numbers;
  Tape tape;
  std::vector<Read> reads;
  std::vector<Fill> fills;
  NamedTensors outputs;
  /// By slot: what a storage that is neither input nor state held when an op first used it.
  std::unordered_map<size_t, std::string> constants;
  /// Why the record does not stand for the call, each with a remedy.
  std::vector<std::string> obstacles;

 private:
  void add_obstacle(const std::string& cause, const char* remedy);
  void add_read(const at::Tensor& tensor, bool varies);
  size_t reads_before(size_t op) const;
  void judge_reads();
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
  std::vector<HostNumber> values_read_;
};

}  // namespace braze::internal
