#include "passes/bands/slicing.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// Every block reads all of a matmul's weights, so they must stay in cache and the rows be many.
constexpr int64_t kSharedBytes = 1 << 20;
constexpr int64_t kFewestRows = 96;

bool is_load(Operation& op) {
  return llvm::isa<ReadOp, ViewOp>(op) && !llvm::all_of(op.getUsers(), llvm::IsaPred<ViewOp>);
}

int64_t elements_reached(const Index& address, const Shape& sizes) {
  int64_t elements = 1;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim)
    elements *= address.depends_on(dim) ? sizes[dim].hint() : 1;
  return elements;
}

}  // namespace

int64_t Footprint::bytes() const {
  return std::min(size_of(buffer).hint(), elements_reached(address, sizes)) * bytes_of(element_of(buffer));
}

bool Footprint::is_apart(Size count) const {
  if (shift.hint() <= 0) return false;
  // Steps of whole periods lead to another place of the same block.
  const Size period = shift * count;
  Index within = address;
  within.linear.offset -= floor_div(within.linear.offset, period) * period;
  for (Size& step : within.linear.steps) step = step % period == 0 ? 0 : step;
  return Interval{0, shift - 1}.contains(within.range(sizes));
}

Sliceable::Sliceable(KernelOp kernel) : kernel_(kernel) {
  if (kernel.getConditional() || kernel.getPrepares() || kernel.getBand() ||
      llvm::any_of(*kernel.getBody(), llvm::IsaPred<MoveOp, AttentionOp>))
    return;
  const auto outer = [&](Value buffer) {
    return kernel.getBuffers()[llvm::cast<mlir::BlockArgument>(buffer).getArgNumber()];
  };
  Dims whole;  // The dims that cannot be cut.
  for (Operation& op : *kernel.getBody()) {
    if (is_load(op)) {
      Access access = access_of(op.getResult(0));
      transfers_.push_back(
          {outer(access.source.getDefiningOp<ReadOp>().getBuffer()), false, std::move(access)});
    } else if (auto contract = llvm::dyn_cast<ContractOp>(op)) {
      contraction_ = contract;
      domain_ = shape_of(contract.getLhs());
      whole = {contract.getChannels()[0]};
      llvm::append_range(whole, llvm::seq(rank_of(contract), std::ssize(domain_)));
    } else if (auto write = llvm::dyn_cast<WriteOp>(op)) {
      auto reduce = write.getValue().getDefiningOp<ReduceOp>();
      if (reduce) whole = reduce.getAxes();
      // Each block would read the weight again.
      if (reduce && reduce.getStream()) whole = sequence(rank_of(reduce.getInput()));
      if (!contraction_) domain_ = shape_of(reduce ? reduce.getInput() : write.getValue());
      transfers_.push_back({outer(write.getBuffer()), true, {.address = Index(placement_in_loops(write))}});
    }
  }
  dims_ = order_by_stride(std::ranges::find(transfers_, true, &Transfer::writes)->access.address, domain_);
  std::erase_if(dims_, [&](int64_t dim) {
    return domain_[dim] == 1 || llvm::is_contained(whole, dim) || !is_regular_along(dim);
  });
}

bool Sliceable::is_regular_along(int64_t dim) const {
  for (const IotaOp iota : KernelOp(kernel_).getOps<IotaOp>()) {
    if (index_of(iota).depends_on(dim)) return false;
  }
  llvm::SmallDenseMap<Value, Size> strides;
  return llvm::all_of(transfers_, [&](const Transfer& transfer) {
    const Size stride = transfer.access.stride(dim);
    return !transfer.access.is_irregular_along(dim) &&
           strides.try_emplace(transfer.buffer, stride).first->second == stride;
  });
}

bool Sliceable::keeps_good_tiles(int64_t dim, const Shape& sizes) const {
  ContractOp op = contraction_;
  if (!op) return true;
  const Access rhs = access_of(op.getRhs());
  if (rhs.depends_on(dim)) return true;
  const int64_t shared = elements_reached(rhs.address, sizes);
  return shared * bytes_of(element_of(op)) <= kSharedBytes && product(sizes).hint() / shared >= kFewestRows;
}

std::optional<std::vector<Footprint>> Sliceable::footprints(int64_t dim, Size count) const {
  Shape sizes = domain_;
  sizes[dim] /= count;
  if (domain_[dim] % count != 0 || !keeps_good_tiles(dim, sizes)) return std::nullopt;
  std::vector<Footprint> footprints;
  footprints.reserve(transfers_.size());
  for (const Transfer& transfer : transfers_) {
    footprints.push_back({transfer.buffer, transfer.writes, transfer.access.stride(dim) * sizes[dim],
                          transfer.access.address, sizes});
  }
  return footprints;
}

Size Sliceable::end_of(Value buffer) const {
  Size end;
  for (const Transfer& transfer : transfers_) {
    if (transfer.buffer == buffer) end = larger(end, transfer.access.address.range(domain_).high + 1);
  }
  return end;
}

void Sliceable::cut(int64_t dim, Size count) {
  const auto shrunk = [&](Value value, int64_t own_dim) {
    Shape shape = shape_of(value).vec();
    shape[own_dim] /= count;
    return shape;
  };
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*kernel_.getBody()))) {
    if (op->getNumResults() == 0) continue;
    Value value = op->getResult(0);
    if (is_load(*op)) {
      mlir::OpBuilder builder(op->getNextNode());
      const Value block = create_view(builder, value, shrunk(value, dim), identity_map(rank_of(value)));
      value.replaceUsesWithIf(block, [](mlir::OpOperand& use) { return !llvm::isa<ViewOp>(use.getOwner()); });
    } else if (!llvm::isa<ReadOp, ViewOp>(op)) {
      auto reduce = llvm::dyn_cast<ReduceOp>(op);
      const int64_t dropped =
          reduce ? llvm::count_if(reduce.getAxes(), [&](int64_t axis) { return axis < dim; }) : 0;
      value.setType(tensor_type(shrunk(value, dim - dropped), element_of(value)));
    }
  }
  *this = Sliceable(kernel_);
}

}  // namespace braze::passes
