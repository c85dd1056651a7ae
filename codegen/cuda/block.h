#pragma once

#include "codegen/body.h"
#include "runtime/cuda/program.h"

namespace braze::codegen::cuda {

inline constexpr int64_t kThreads = runtime::cuda::kBlockThreads;
inline constexpr int64_t kWarp = 32;

/// One block of a kernel, as one of its threads sees it.
struct Block {
  Frame frame() const {
    return {emit, body, [this](int64_t operand) { return operands[operand]; }};
  }
  Pointer shared(mlir::Type element, int64_t bytes_before = 0) const;

  /// Runs `work(item)` in one thread for each of `count` items.
  void for_own_item(ir::Size count, llvm::function_ref<void(Value)> work) const;

  // All threads of the block must reach these two.
  void barrier() const;
  /// Counts this block at one of the kernel's counters, and tells whether it is the last of `count`. That one
  /// sees all that they have stored. It takes the first word of the shared memory.
  Value is_last_of(int64_t count, Value counter) const;
  /// The scalar of the thread in this warp whose number differs in the given bits. All of them must reach it.
  Value exchange(Value scalar, int64_t bits) const;

  Emitter& emit;
  const Body& body;
  Values operands;
  Value number;
  Value thread;
  Value shared_memory;
  Value workspace;
  Value counters;
  /// For a reduction to call with the number of each result that it has stored.
  std::function<void(Value result)> finish;
};

/// A launch, or a part of one.
struct Phase {
  ir::Size blocks;
  int64_t shared_bytes = 0;
  std::function<void(const Block&)> emit;
};

/// The body must outlive it.
struct KernelPlan {
  std::vector<Phase> phases;
  /// Memory in which blocks leave results for others.
  ir::Size workspace_bytes;
  int64_t counters = 0;
};

/// How much work each thread gets. Tuning tries all three.
enum class Grain : uint8_t { Usual, Fine, Coarse };

KernelPlan plan_elementwise(const Body& body, Grain grain);
KernelPlan plan_reduction(const Body& body, Grain grain);
KernelPlan plan_move(const Body& body);
KernelPlan plan_scan(const Body& body);

/// How many neighbours along the dim a thread should take at once.
int64_t lanes_for(const Body& body, const ir::Shape& sizes, int64_t dim, Grain grain);
/// Of the source, the target or the offsets of the frame's move.
Pointer moved_at(const Frame& frame, const Transfer& moved, const Position& position);

Value is_below(Emitter& emit, Value index, ir::Size limit);

void store_scalar(Emitter& emit, const Pointer& pointer, Value scalar);

}  // namespace braze::codegen::cuda
