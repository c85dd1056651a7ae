#pragma once

#include "codegen/body.h"
#include "runtime/cuda/program.h"

namespace braze::codegen::cuda {

inline constexpr int64_t kThreads = runtime::cuda::kBlockThreads;
inline constexpr int64_t kWarp = 32;

/// One block of a kernel, as one of its threads sees it.
class Block {
 public:
  /// `operands` are the kernel's buffers, and then the workspace.
  Block(Emitter& emitter, const Body& body, Values operands, Value block, Value thread_in_block,
        Value shared_memory)
      : emit(emitter),
        number(block),
        thread(thread_in_block),
        body_(body),
        operands_(std::move(operands)),
        shared_(shared_memory) {}

  Frame frame() const {
    return {emit, body_, [this](int64_t operand) { return operands_[operand]; }};
  }
  Pointer workspace(mlir::Type element) const { return {operands_.back(), element}; }
  Pointer shared(mlir::Type element, int64_t bytes_before = 0) const;

  /// Runs `work(item)` in one thread for each of `count` items.
  void for_own_item(ir::Size count, llvm::function_ref<void(Value)> work) const;

  // All threads of the block must reach these two.
  void barrier() const;
  /// The scalar of the thread in this warp whose number differs in the given bits.
  Value exchange(Value scalar, int64_t bits) const;

  Emitter& emit;
  Value number;
  Value thread;

 private:
  const Body& body_;
  Values operands_;
  Value shared_;
};

/// A launch, or a part of one.
struct Phase {
  int64_t blocks = 0;
  int64_t shared_bytes = 0;
  std::function<void(const Block&)> emit;
};

/// The body must outlive it.
struct KernelPlan {
  std::vector<Phase> phases;
  /// Memory in which one phase leaves results for the next.
  int64_t workspace_bytes = 0;
};

/// How much work each thread gets. Tuning tries all three.
enum class Grain : uint8_t { Usual, Fine, Coarse };

KernelPlan plan_elementwise(const Body& body, Grain grain);
KernelPlan plan_reduction(const Body& body, Grain grain);
KernelPlan plan_move(const Body& body);

Value is_below(Emitter& emit, Value index, ir::Size limit);
/// Frames compute vectors, here of one lane.
Value only_lane(Emitter& emit, Value vector);
void store_scalar(Emitter& emit, const Pointer& pointer, Value scalar);

}  // namespace braze::codegen::cuda
