// Contractions choose their own layouts, channels last; every other value follows its operands.
#include "passes/layout/contraction.h"
#include "passes/layout/reshapes.h"
#include "passes/layout/winograd.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

constexpr int64_t kReusesToCopy = 8;
constexpr int64_t kShortestRun = 8;

/// Where the layout of a value comes from. Later sources outrank earlier ones.
enum class Origin : uint8_t { Nowhere, Memory, Contraction };

/// As a softmax does with its maximum. It then makes no difference which of equal elements that was.
bool is_only_subtracted(Value value) {
  return llvm::all_of(value.getUses(), [](mlir::OpOperand& use) {
    if (auto view = llvm::dyn_cast<ViewOp>(use.getOwner())) return is_only_subtracted(view);
    auto map = llvm::dyn_cast<MapOp>(use.getOwner());
    return map && map.getKind() == MapKind::Sub && use.getOperandNumber() == 1;
  });
}

/// The contractions whose results may have to keep their ties, which decide where a max pooling sends
/// gradients. Only a later matmul or weight gradient shows that a graph holds the whole way of those results.
llvm::DenseSet<mlir::Operation*> find_tied(mlir::Block& block) {
  llvm::DenseSet<mlir::Operation*> tied;
  bool is_whole = false;
  bool may_pool = false;
  for (mlir::Operation& op : llvm::reverse(block)) {
    if (auto contract = llvm::dyn_cast<ContractOp>(op)) {
      if (may_pool || !is_whole) tied.insert(&op);
      is_whole = is_whole || !contract.getBatch() || contract.getBatchAttr().getInt() >= rank_of(contract);
    } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
      may_pool = may_pool || (llvm::is_contained({ReduceKind::Max, ReduceKind::Min}, reduce.getKind()) &&
                              element_of(reduce).isFloat() && rank_of(reduce.getInput()) > 2 &&
                              !is_only_subtracted(reduce));
    } else if (auto call = llvm::dyn_cast<CallOp>(op)) {
      may_pool = may_pool || !call.getWritten().empty();
    }
  }
  return tied;
}

class Propagation {
 public:
  Propagation(mlir::Block& block, const Target& target) : target_(target), tied_(find_tied(block)) {}

  void visit(mlir::Operation* op) {
    if (auto contract = llvm::dyn_cast<ContractOp>(op)) {
      Value result;
      if (const std::optional<WinogradPlan> plan = plan_winograd(contract, target_, tied_.contains(op))) {
        result = apply_winograd(contract, *plan, copies_, bands_++);
        contract.replaceAllUsesWith(result);
      } else {
        lay_out_contraction(contract, target_, copies_, packs_, wanted_inner(contract));
        result = contract;
      }
      origins_[result] = Origin::Contraction;
    } else if (auto map = llvm::dyn_cast<MapOp>(op)) {
      const Value leader =
          *llvm::max_element(map.getInputs(), [&](Value a, Value b) { return say(a) < say(b); });
      map.setOrder(llvm::ArrayRef<int64_t>(order_of(leader)));
      origins_[map] = origin_of(leader);
      align_small_operands(map, leader);
    } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
      const llvm::ArrayRef<int64_t> axes = reduce.getAxes();
      Dims order = order_of(reduce.getInput());
      std::erase_if(order, [&](int64_t dim) { return llvm::is_contained(axes, dim); });
      for (int64_t& dim : order) dim -= llvm::lower_bound(axes, dim) - axes.begin();
      if (reduce.getStream()) {
        order = sequence(rank_of(reduce));
        move_inward(order, reduce.getStreamAttr()[0]);
      }
      reduce.setOrder(llvm::ArrayRef(order));
      origins_[reduce] = origin_of(reduce.getInput());
    } else if (auto write = llvm::dyn_cast<WriteOp>(op); write &&
                                                         origin_of(write.getValue()) == Origin::Contraction &&
                                                         !reordered_.contains(write.getBuffer())) {
      if (match_buffer_to_value(write)) reordered_.insert(write.getBuffer());
    }
  }

 private:
  static Dims order_of(Value value) { return order_by_stride(access_of(value).address, shape_of(value)); }

  /// Where a reshape of the result meets the results of an earlier contraction, as the gradient of a
  /// flattened image meets its ReLU: the dim that would run along their vectors.
  std::optional<int64_t> wanted_inner(ContractOp op) const {
    auto view = op->hasOneUse() ? llvm::dyn_cast<ViewOp>(*op->user_begin()) : nullptr;
    auto map = view && view->hasOneUse() ? llvm::dyn_cast<MapOp>(*view->user_begin()) : nullptr;
    if (!map || rank_of(map) == 0 || !is_strided(view)) return std::nullopt;
    for (Value other : map.getInputs()) {
      while (other.getDefiningOp<MapOp>() && !origins_.contains(other))
        other = other.getDefiningOp()->getOperand(0);
      if (other == view || origin_of(other) != Origin::Contraction) continue;
      for (const auto [dim, index] : llvm::enumerate(map_of(view))) {
        if (index.linear.step(order_of(other).back()) == 1) return dim;
      }
    }
    return std::nullopt;
  }

  /// Such as the filters of a depthwise convolution, which would be gathered again for every pixel.
  void align_small_operands(MapOp map, Value leader) const {
    if (rank_of(map) == 0) return;
    const int64_t inner = order_of(leader).back();
    const int64_t width = shape_of(map)[inner].hint();
    if (!shape_of(map)[inner].is_constant() || width < kShortestRun || access_of(leader).stride(inner) != 1)
      return;
    for (mlir::OpOperand& operand : map->getOpOperands()) {
      const Value input = operand.get();
      const Access access = access_of(input);
      const int64_t distinct = say(input).first;
      if (distinct == 0 || !access.is_strided() || access.is_streamed_along(inner) ||
          access.stride(inner) == 2 || kReusesToCopy * distinct > size_of(map).hint()) {
        continue;
      }
      mlir::OpBuilder builder(map);
      operand.set(pack(builder, map.getLoc(), input, inner, width, 0));
      if (is_steady(input)) mark_prepared(operand.get());
    }
  }

  Origin origin_of(Value value) const {
    const Value source = behind_views(value);
    if (auto read = source.getDefiningOp<ReadOp>(); read && !origins_.contains(source))
      return reordered_.contains(read.getBuffer()) ? Origin::Contraction : Origin::Memory;
    return origins_.lookup_or(source, Origin::Nowhere);
  }

  /// How much an operand counts in the choice: broadcast ones less, and generated ones not at all.
  std::pair<int64_t, Origin> say(Value value) const {
    const Origin origin = origin_of(value);
    if (origin == Origin::Nowhere || is_uniform(value)) return {0, origin};
    return {elements_reached(value), origin};
  }

  const Target& target_;
  llvm::DenseSet<mlir::Operation*> tied_;
  int64_t bands_ = 0;
  Copies copies_;
  Packs packs_;
  llvm::DenseMap<Value, Origin> origins_;
  llvm::DenseSet<Value> reordered_;  ///< Buffers that have taken the layout of a contraction.
};

}  // namespace

void assign_layouts(FuncOp function, const Target& target) {
  Propagation propagation(function.front(), target);
  for (mlir::Operation& op : function.front()) propagation.visit(&op);
  remove_dead_writes(function, target);
}

}  // namespace braze::passes
