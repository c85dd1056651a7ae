#pragma once

#include "frontend/capture/listener.h"
#include "frontend/export/subject.h"

namespace braze::internal {

/// Storages by address. The weak references keep others from getting those addresses.
class StorageSet {
 public:
  void insert(c10::StorageImpl* storage) { members_.try_emplace(storage, weak_reference(storage)); }
  void erase(const c10::StorageImpl* storage) { members_.erase(storage); }
  bool contains(const c10::StorageImpl* storage) const { return members_.contains(storage); }

 private:
  std::unordered_map<const c10::StorageImpl*, WeakStorage> members_;
};

std::string contents_of(const c10::StorageImpl& storage);

/// Lets a subject run, and then puts back what it has changed in place: tensors, gradients, step counts and
/// the random generators. Two calls at the start show what that is. Optimizer state that the first makes
/// starts as zeros.
class Sandbox final : public Listener {
 public:
  Sandbox(const Subject& subject, const std::vector<at::Tensor>& inputs);
  explicit Sandbox(const Subject& subject);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox() override;

  void rewind();
  /// Until the GPUs that calls use have done their work.
  void wait() const;

  void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) override;
  void before_host_access(c10::StorageImpl* storage) override;

  /// What outlasts a call, and is written in one.
  const StorageSet& written() const { return written_; }
  /// Whether the first call made the storage, which so has no contents from before it.
  bool is_from_first_call(const c10::StorageImpl* storage) const {
    return from_first_call_.contains(storage);
  }
  /// Whether it is optimizer state or a gradient from the first call.
  bool was_zeroed(const c10::StorageImpl* storage) const { return zeroed_.contains(storage); }

  /// Whether zeros in place of the state that an optimizer has made in the first call give another step.
  bool first_step_differs() const { return first_step_differs_; }

 private:
  struct Leaf {
    at::Tensor tensor;
    at::Tensor original_gradient;
    at::Tensor starting_gradient;
  };

  void remember(c10::Device device);
  void remember(const at::Tensor& tensor);
  void remember(const Holdings& holdings, bool counts_are_new);
  void save(c10::StorageImpl* storage);
  void restore_memory();
  void zero_if_new(const at::Tensor& tensor);
  void leave() noexcept;

  const Subject& subject_;
  std::unordered_map<c10::Device, at::Tensor> generator_states_;  ///< Of the devices that calls use.
  std::unordered_map<const c10::StorageImpl*, std::pair<WeakStorage, std::string>> saved_;
  std::unordered_map<const c10::TensorImpl*, Leaf> leaves_;
  std::unordered_map<int64_t*, int64_t> counts_;
  StorageSet made_;  ///< Since the last rewind.
  StorageSet from_first_call_;
  StorageSet zeroed_;
  bool first_step_differs_ = false;
  StorageSet written_;
};

}  // namespace braze::internal
