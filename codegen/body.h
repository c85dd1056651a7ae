#pragma once

#include <llvm/ADT/MapVector.h>

#include "codegen/memory.h"

namespace braze::codegen {

/// A load or a store of a kernel, as a function of the position in its loop nest.
struct Transfer {
  Value value;
  Value buffer;
  ir::Access access;
};

/// What a kernel does at each position of its loop nest.
struct Body {
  explicit Body(ir::KernelOp op);

  /// The sizes of the loops, once dims of one kind that every access walks together are joined.
  ir::Shape loop_sizes(ir::Ints kinds) const;
  /// The dim along which vectors are cheapest, or -1 if all loops have one step.
  int64_t choose_lane(ir::Sizes sizes, int64_t width) const;
  /// The dims of more than one step, from the outermost in memory to the innermost.
  ir::Dims dims_by_stride(ir::Sizes sizes) const;
  /// Whether it has chains of arithmetic so long that only two vectors side by side keep the processor busy.
  bool has_long_chains() const;
  /// Above zero if sharing the kernel among threads repays a barrier.
  ir::Size worth_of_threads() const;

  struct MoveDims {
    /// Those along which no two positions have one target, from the target's outermost to its innermost.
    ir::Dims shared;
    ir::Dims ordered;
  };
  MoveDims split_move() const;

  ir::KernelOp kernel;
  ir::Shape domain;
  ir::ContractOp contraction;
  ir::MoveOp move;
  ir::AttentionOp attention;
  llvm::SmallVector<ir::ReduceOp> reductions;
  std::vector<Transfer> factors;  ///< The operands of the contraction.
  std::vector<Transfer> moved;    ///< The source, the target and any offsets of the move.
  std::vector<Transfer> loads;
  std::vector<Transfer> stores;
  std::vector<Transfer> reduced_stores;
};

/// The kernel's body, which does not mention the buffers that it is applied to.
std::string text_of(ir::KernelOp kernel);

/// Whether the buffer is too large to count on finding it in a core's own cache.
bool is_worth_prefetching(const Transfer& transfer);

/// The dim along which an access that is strided along `lane` could be transposed, or -1.
int64_t transposable_dim(const Transfer& transfer, ir::Sizes sizes, int64_t lane);

/// One generated function of a kernel, from its entry on.
class Frame {
 public:
  /// Takes the kernel's pointers from `operand`, and computes what is the same at every position.
  Frame(Emitter& emit, const Body& body, std::function<Value(int64_t number)> operand);

  Emitter& emit() const { return emit_; }
  Pointer pointer(const Transfer& transfer) const { return pointers_.at(transfer.buffer); }
  /// The operand after the kernel's own buffers.
  Pointer workspace(mlir::Type element) const;

  /// Vectors by the value that they hold.
  using Known = llvm::DenseMap<Value, Value>;
  Value compute(Value value, const Position& position, const Lanes& lanes, Known& known) const;
  /// Computes all stored values, and only then stores them, since a kernel may update a buffer in place.
  void perform(std::span<const Transfer> stores, const Position& position, const Lanes& lanes,
               Known& known) const;

 private:
  Emitter& emit_;
  const Body& body_;
  std::function<Value(int64_t)> operand_;
  llvm::DenseMap<Value, Pointer> pointers_;
  Known uniform_;
};

/// Covers [begin, end) of a dim of `size` with vectors. `begin` is a multiple of `width`, and so is `end`
/// unless it is `size`.
void for_each_vector(Emitter& emit, int64_t dim, ir::Size size, int64_t width, Value begin, Value end,
                     llvm::function_ref<void(Value, const Lanes&)> body);

}  // namespace braze::codegen
