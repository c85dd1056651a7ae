// reduce rows; kernel; kernel -> for each few rows: reduce; kernel; kernel. A block of threads takes its rows
// through all of them, which makes a softmax or a norm one launch. What they pass on lies in shared memory if
// it fits.
#include "passes/bands/band.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;

constexpr int64_t kBlockElements = 1024;
// A longer row is better shared among blocks.
constexpr int64_t kFewestBlockElements = 64;
constexpr int64_t kLongestRow = 32768;
// Of a block's 48 KiB, the emitters need the rest.
constexpr int64_t kSharedBytes = 14 << 10;
constexpr size_t kMostMembers = 16;
constexpr int kMostPassedOver = 6;

/// Whether its terms lie next to each other, so that a block reads whole lines.
bool reduces_rows(KernelOp kernel) {
  const auto reductions = kernel.getOps<ReduceOp>();
  if (reductions.empty()) return false;
  ReduceOp reduce = *reductions.begin();
  const mlir::Value input = reduce.getInput();
  Dims order = order_by_stride(access_of(input).address, shape_of(input));
  std::erase_if(order, [&](int64_t dim) { return shape_of(input)[dim] == 1; });
  return !order.empty() && llvm::is_contained(reduce.getAxes(), order.back()) &&
         size_of(input).hint() / size_of(reduce).hint() <= kLongestRow;
}

class Former {
 public:
  /// Returns the last op that it has dealt with.
  Operation* start_at(KernelOp first) {
    std::vector<Band> loops = cut_into_rows(sliceable(first));
    if (loops.empty()) return first;
    int passed_over = 0;
    for (auto next = llvm::dyn_cast<KernelOp>(first->getNextNode());
         next && loops.front().members().size() < kMostMembers;
         next = llvm::dyn_cast<KernelOp>(next->getNextNode())) {
      // A kernel that needs nothing of the band can run before it.
      if (loops.front().precedes(next) ? !add(loops, sliceable(next)) : ++passed_over > kMostPassedOver)
        break;
    }
    if (loops.front().members().size() == 1) return first;
    mark_band(loops, bands_++, kSharedBytes);
    return loops.front().members().back().kernel->kernel();
  }

 private:
  Sliceable& sliceable(KernelOp kernel) { return kernels_.try_emplace(kernel, kernel).first->second; }

  /// As many blocks as leave each enough elements. Empty if the kernel's rows cannot be parted.
  static std::vector<Band> cut_into_rows(Sliceable& kernel) {
    std::vector<Band> loops;
    int64_t elements = product(kernel.domain()).hint();
    for (const int64_t dim : kernel.dims()) {
      // A symbolic size has no other divisor that is sure.
      Size count = kernel.domain()[dim];
      if (count.is_constant()) {
        count = std::clamp<int64_t>(elements / kBlockElements, 1, count.pinned());
        while (kernel.domain()[dim] % count != 0) count -= 1;
      } else if (elements / count.hint() < kFewestBlockElements) {
        return {};
      }
      if (count == 1 && !loops.empty()) continue;
      if (!loops.emplace_back(count).add(kernel, dim)) return {};
      elements /= count.hint();
    }
    return elements <= kLongestRow ? loops : std::vector<Band>();
  }

  /// To all loops, each along a dim of its own, or to none.
  static bool add(std::vector<Band>& loops, Sliceable& kernel) {
    std::vector<Band> grown = loops;
    Dims free = kernel.dims();
    int64_t elements = product(kernel.domain()).hint();
    for (Band& loop : grown) {
      const auto dim = std::ranges::find_if(free, [&](int64_t along) { return loop.add(kernel, along); });
      if (dim == free.end()) return false;
      free.erase(dim);
      elements /= loop.count().hint();
    }
    if (elements > kLongestRow) return false;
    loops = std::move(grown);
    return true;
  }

  int64_t bands_ = 0;
  std::map<Operation*, Sliceable> kernels_;
};

}  // namespace

void band_rows(FuncOp function, const Target& /*target*/) {
  Former former;
  for (Operation* op = hoist_allocs(function.front()); op != nullptr; op = op->getNextNode()) {
    if (auto kernel = llvm::dyn_cast<KernelOp>(op); kernel && reduces_rows(kernel))
      op = former.start_at(kernel);
  }
}

}  // namespace braze::passes
