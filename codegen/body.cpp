#include "codegen/body.h"

#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

using namespace ir;
using codegen::Value;

// The cost of one vector, relative to a plain load.
constexpr double kBroadcastCost = 0.5;
constexpr double kArithmeticCost = 0.5;
constexpr double kTransposeCost = 4;
constexpr double kGatherCost = 16;
constexpr double kLaneSumCost = 12;

constexpr int64_t kPrefetchedBytes = 512 << 10;
constexpr int64_t kElementsWorthThreads = 16384;
constexpr int64_t kProductsWorthThreads = 131072;

Transfer load_of(Value value) {
  Access access = access_of(value);
  return {value, access.source.getDefiningOp<ReadOp>().getBuffer(), std::move(access)};
}

Transfer store_of(WriteOp write) {
  return {write.getValue(), write.getBuffer(), {.address = Index(placement_in_loops(write))}};
}

int64_t maps_in(KernelOp kernel) { return llvm::range_size(kernel.getOps<MapOp>()); }

}  // namespace

Body::Body(KernelOp op) : kernel(op), move(llvm::dyn_cast<MoveOp>(op.getBody()->front())) {
  if (move) {
    domain = move.getSizes();
    const auto add = [&](Value buffer, llvm::ArrayRef<Size> placement) {
      moved.push_back({.buffer = buffer, .access = {.address = Index(to_linear(placement))}});
    };
    add(move.getSource(), move.getFrom());
    add(move.getTarget(), move.getTo());
    if (move.getOffsets()) add(move.getOffsets(), as_sizes(move.getByAttr()));
    return;
  }
  for (mlir::Operation& inner : *kernel.getBody()) {
    if (auto contract = llvm::dyn_cast<ContractOp>(inner)) {
      contraction = contract;
      factors = {load_of(contract.getLhs()), load_of(contract.getRhs())};
    } else if (llvm::isa<AttentionOp>(inner)) {
      attention = llvm::cast<AttentionOp>(inner);
    } else if (auto reduce = llvm::dyn_cast<ReduceOp>(inner)) {
      reductions.push_back(reduce);
    } else if (auto write = llvm::dyn_cast<WriteOp>(inner)) {
      (write.getValue().getDefiningOp<ReduceOp>() ? reduced_stores : stores).push_back(store_of(write));
    } else if (llvm::isa<ReadOp, ViewOp>(inner) &&
               !llvm::all_of(inner.getUsers(), llvm::IsaPred<ViewOp, ContractOp>)) {
      loads.push_back(load_of(inner.getResult(0)));
    }
  }
  if (contraction) {
    domain = shape_of(contraction.getLhs());
  } else if (attention) {
    const AttentionOp::Sizes sizes = attention.sizes();
    domain = {sizes.batch, sizes.heads, sizes.queries, sizes.keys, sizes.features};
  } else {
    domain = shape_of(reductions.empty() ? stores.front().value : reductions.front().getInput());
  }
}

Shape Body::loop_sizes(Ints kinds) const {
  std::vector<Linear> forms;
  for (const Transfer& transfer : llvm::concat<const Transfer>(factors, loads, stores, reduced_stores)) {
    transfer.access.list_forms(forms);
  }
  for (const IotaOp iota : KernelOp(kernel).getOps<IotaOp>()) list_forms(index_of(iota), forms);
  return coalesce(domain, kinds, forms);
}

std::string text_of(KernelOp kernel) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream, mlir::OpPrintingFlags().useLocalScope().assumeVerified());
  return spell_sizes(text.substr(text.find('^')));
}

bool is_worth_prefetching(const Transfer& transfer) {
  return size_of(transfer.buffer).hint() * bytes_of(element_of(transfer.buffer)) >= kPrefetchedBytes;
}

int64_t transposable_dim(const Transfer& transfer, Sizes sizes, int64_t lane) {
  const Access& access = transfer.access;
  if (!access.is_strided() || access.is_streamed_along(lane) || bytes_of(element_of(transfer.value)) < 2)
    return -1;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] != 1 && access.stride(dim) == 1) return dim;
  }
  return -1;
}

int64_t Body::choose_lane(Sizes sizes, int64_t width) const {
  const auto waste = [&](int64_t dim) {
    const int64_t size = sizes[dim].hint();
    const int64_t lanes =
        (sizes[dim] % width).is_constant() ? round_up(size, width) : std::max(width, size + (width / 2));
    return static_cast<double>(lanes) / static_cast<double>(size);
  };
  const auto cost_of = [&](const Transfer& transfer, int64_t lane) {
    if (!transfer.access.depends_on(lane)) return kBroadcastCost;
    if (!transfer.access.address.divides(lane) && transfer.access.stride(lane) == 1) return 1.0;
    const int64_t other = reductions.empty() ? transposable_dim(transfer, sizes, lane) : -1;
    return other < 0 ? kGatherCost : std::min(kGatherCost, kTransposeCost * waste(other));
  };
  int64_t best = -1;
  double best_cost = HUGE_VAL;
  const Dims dims = dims_by_stride(sizes);
  for (const int64_t lane : llvm::reverse(dims)) {
    double cost = kArithmeticCost * static_cast<double>(maps_in(kernel));
    for (const Transfer& transfer : llvm::concat<const Transfer>(loads, stores))
      cost += cost_of(transfer, lane);
    cost *= waste(lane);
    for (const Transfer& result : reduced_stores) {
      const double share =
          static_cast<double>(size_of(result.value).hint()) / static_cast<double>(product(sizes).hint());
      const bool across_lanes = !result.access.depends_on(lane);
      cost += share * (across_lanes ? kLaneSumCost * static_cast<double>(width)
                                    : cost_of(result, lane) * waste(lane));
    }
    if (cost < best_cost) std::tie(best, best_cost) = std::pair(lane, cost);
  }
  return best;
}

Dims Body::dims_by_stride(Sizes sizes) const {
  // The access that covers the most memory decides; a store wins a tie.
  const auto reach = [&](const Transfer& transfer) {
    return llvm::count_if(sequence(std::ssize(sizes)),
                          [&](int64_t d) { return sizes[d] != 1 && transfer.access.depends_on(d); });
  };
  const Transfer* leader = nullptr;
  for (const Transfer& transfer : llvm::concat<const Transfer>(stores, loads, reduced_stores)) {
    if (leader == nullptr || reach(transfer) > reach(*leader)) leader = &transfer;
  }
  Dims dims = leader != nullptr ? order_by_stride(leader->access.address, sizes) : Dims();
  std::erase_if(dims, [&](int64_t dim) { return sizes[dim] == 1; });
  return dims;
}

Body::MoveDims Body::split_move() const {
  const bool is_running = MoveOp(move).getKind() >= MoveKind::Running_Sum;
  const Access& target = moved[1].access;
  MoveDims dims;
  for (int64_t dim = 0; dim < std::ssize(domain); ++dim) {
    const bool in_order = is_running ? dim == std::ssize(domain) - 1 : target.stride(dim) == 0;
    if (domain[dim] != 1) (in_order ? dims.ordered : dims.shared).push_back(dim);
  }
  std::ranges::sort(dims.shared, {}, [&](int64_t dim) { return -target.stride(dim).hint(); });
  return dims;
}

bool Body::has_long_chains() const {
  return llvm::any_of(KernelOp(kernel).getOps<MapOp>(), [](MapOp map) {
    return map.getKind() >= MapKind::Exp && map.getKind() <= MapKind::Erf;
  });
}

Size Body::worth_of_threads() const {
  if (contraction || attention) return product(domain) / kProductsWorthThreads;
  return product(domain) * ((has_long_chains() ? 4 : 1) + (maps_in(kernel) / 8)) / kElementsWorthThreads;
}

Frame::Frame(Emitter& emit, const Body& body, std::function<Value(int64_t)> operand)
    : emit_(emit), body_(body), operand_(std::move(operand)) {
  mlir::Block& block = *KernelOp(body.kernel).getBody();
  for (const mlir::BlockArgument buffer : block.getArguments()) {
    pointers_[buffer] = {operand_(buffer.getArgNumber()), element_of(buffer)};
  }
  // LLVM could not hoist these loads out of the loops: for all it knows, the stores overwrite them.
  for (const Transfer& load : body.loads) {
    const Interval range = load.access.address.range(body.domain);
    if (load.access.is_strided() && range.low == range.high) {
      uniform_[load.value] = load_scalar(emit, pointer(load).plus(emit, range.low));
    }
  }
  for (mlir::Operation& op : block) {
    if (auto constant = llvm::dyn_cast<ConstantOp>(op)) {
      uniform_[constant] = emit.constant(element_of(constant), constant.getValue());
    } else if (auto map = llvm::dyn_cast<MapOp>(op)) {
      const Values inputs =
          llvm::map_to_vector(map.getInputs(), [&](Value input) { return uniform_.lookup(input); });
      if (!llvm::is_contained(inputs, nullptr))
        uniform_[map] = emit_map(emit, map.getKind(), inputs, element_of(map));
    }
  }
}

Pointer Frame::workspace(mlir::Type element) const { return {operand_(pointers_.size()), element}; }

Value Frame::compute(Value value, const Position& position, const Lanes& lanes, Known& known) const {
  if (const Value vector = known.lookup(value)) return vector;
  Value result = uniform_.lookup(value);
  if (result) {
    result = emit_.splat(result, lanes.width);
  } else if (auto map = value.getDefiningOp<MapOp>()) {
    Values inputs;
    for (const Value input : map.getInputs()) inputs.push_back(compute(input, position, lanes, known));
    result = emit_map(emit_, map.getKind(), inputs, element_of(map));
  } else if (auto iota = value.getDefiningOp<IotaOp>()) {
    const Index index = index_of(iota);
    Position each = position;
    if (lanes.dim >= 0 && index.depends_on(lanes.dim)) {
      each[lanes.dim] = emit_.add(each[lanes.dim], emit_.lane_numbers(lanes.width));
    }
    result = emit_.splat(emit_cast(emit_, emit_.evaluate(index, each), element_of(iota)), lanes.width);
  } else {
    const Transfer& transfer = *std::ranges::find(body_.loads, value, &Transfer::value);
    result = load(emit_, pointer(transfer), transfer.access, position, lanes);
  }
  return known[value] = result;
}

void Frame::perform(std::span<const Transfer> stores, const Position& position, const Lanes& lanes,
                    Known& known) const {
  for (const Transfer& transfer : stores) compute(transfer.value, position, lanes, known);
  for (const Transfer& transfer : stores) {
    store(emit_, pointer(transfer), transfer.access.address, position, lanes, known[transfer.value]);
  }
}

void for_each_vector(Emitter& emit, int64_t dim, Size size, int64_t width, Value begin, Value end,
                     llvm::function_ref<void(Value, const Lanes&)> body) {
  const Size rest = size % width;
  if (size != rest) {
    emit.loop(begin, rest == 0 ? end : emit.min(end, size - rest), width,
              [&](Value lane) { body(lane, {dim, width, width}); });
  }
  if (rest == 0) return;
  const Lanes last =
      rest.is_constant() ? Lanes{dim, width, rest.pinned()} : Lanes{dim, width, width, emit.index(rest)};
  const Value has_rest = last.count ? emit.compare(mlir::arith::CmpIPredicate::ne, last.count, 0) : Value();
  emit.when(emit.both(emit.equals(end, size), has_rest), [&] { body(emit.index(size - rest), last); });
}

}  // namespace braze::codegen
