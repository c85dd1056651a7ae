#pragma once

#include <unordered_set>

#include <ATen/SequenceNumber.h>
#include <braze/internal/replay.h>

#include "frontend/capture/listener.h"
#include "frontend/replay/inputs.h"
#include "frontend/replay/observation.h"
#include "frontend/replay/training.h"

namespace braze::internal {

class Records;

/// Writes down what a call does.
class Observer final : public Listener {
 public:
  /// `is_guarded` says that the caller sees all that the host code reads and does.
  Observer(Inputs inputs, size_t argument_count, Gpus gpus, bool is_guarded);

  const std::vector<int64_t>& key() const { return inputs_.key; }

  const std::vector<HostNumber>& numbers() const { return inputs_.numbers; }

  void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) override;
  void before_host_access(c10::StorageImpl* storage) override;
  std::span<const HostNumber> values_read() const override { return observation_.reads; }
  void note_pause() override;
  bool wants_program() const override { return observation_.obstacle.empty(); }
  void obstruct(const std::string& why) override;
  void note_disturbance() override;
  void see(Arguments arguments) override;
  void note_allocation(const at::Tensor& tensor) override;
  void note_snapshot(const at::Tensor& source, const at::Tensor& copy) override;
  void note_deferred(const OpInfo& op, Arguments arguments) override;
  void note_result(c10::StorageImpl* storage) override;
  void note_draw(c10::Device gpu, const Draw& draw, c10::function_ref<void()> take) override;
  void note_number(size_t number, c10::StorageImpl* copy) override;
  void note_program(const Record& record, const std::shared_ptr<Executable>& executable,
                    std::span<const SlotMemory> memory, std::span<const Number> numbers) override;

  /// Adds what the call has left behind, and looks for what forbids a replay. With `records`, a backward pass
  /// that is still to come is observed too.
  Observation conclude(const Inputs& after, const Results& results, const Training& training,
                       const std::shared_ptr<Records>& records);

 private:
  /// The first reason is kept.
  void refuse(std::string why);
  void refuse_unseen_callbacks();
  Cell* find(const c10::StorageImpl* storage);
  size_t add_cell(c10::StorageImpl* storage, Cell::Origin origin);
  /// Notes that an op uses the tensor's values, and returns where it starts.
  Place use(const at::Tensor& tensor);
  Place origin_of(const c10::StorageImpl* storage, int64_t elements, c10::ScalarType dtype);
  void note_writes(const OpInfo& op, Arguments arguments, bool early);
  std::vector<Immediate>& immediates() { return observation_.stages.back().immediates; }
  size_t read_count() const { return observation_.reads.size(); }
  void note_write(Cell& cell) const;
  /// Those of the ops, which are about to run.
  void add_numbers(const Record& ops, std::span<const Number> numbers);
  void note_read(const OpInfo& op, torch::jit::Stack& stack, c10::function_ref<void()> run);
  void note_immediate(const OpInfo& op, torch::jit::Stack& stack, c10::function_ref<void()> run);
  void require_generator_untouched();
  void sight(const at::Tensor& tensor);

  // In conclusion.cpp.
  void require_unchanged(const Inputs& after);
  void add_output(const at::Tensor& tensor, std::vector<const c10::TensorImpl*>& earlier);
  bool has_spent_history(const at::Tensor& tensor) const;
  void add_history(const Results& results, const std::shared_ptr<Records>& records);
  void require_known_parameters(const Training& training);
  void require_no_outside_history();
  void require_nothing_kept();
  void complete_tape(const Tape& tape);

  Inputs inputs_;
  /// These stand in for the gradients among the inputs, whose memory zero_grad() should free.
  std::vector<std::pair<WeakTensor, WeakStorage>> old_gradients_;
  size_t argument_count_;
  bool is_guarded_;
  std::vector<std::optional<uint32_t>> versions_;
  std::vector<std::pair<const c10::StorageImpl*, int64_t>> addresses_;
  std::unordered_map<const c10::StorageImpl*, size_t> input_on_;
  std::unordered_map<const c10::StorageImpl*, size_t> cell_of_;
  std::unordered_map<const c10::StorageImpl*, WeakStorage> allocations_;
  std::unordered_set<const c10::StorageImpl*> results_;  ///< Of deferred ops.
  std::unordered_set<const c10::StorageImpl*> scripted_;
  /// What the host had a pointer into before any op used it.
  std::unordered_map<const c10::StorageImpl*, WeakStorage> filled_by_host_;
  std::unordered_set<uint64_t> spent_nodes_;
  Gpus gpus_;
  /// That of the default generators, after the last op.
  std::vector<uint64_t> generator_state_;
  uint64_t first_node_ = at::sequence_number::peek();
  std::vector<size_t> results_with_history_;
  bool ran_backward_ = false;
  size_t deferred_ops_ = 0;  ///< Since the last program.
  bool has_uncompiled_stage_ = false;
  Observation observation_;
};

}  // namespace braze::internal
