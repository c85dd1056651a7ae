// kernel, kernel, kernel -> for each block: kernel, kernel, kernel. What they pass on then stays in one
// core's cache. This makes attention one step for each head, and runs narrow layers on a tall batch block by
// block.
#include "passes/bands/band.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// A buffer is large if the threads' own caches cannot hold it, and a block of it should fit with room to
// spare.
constexpr int64_t kLargeBytesPerThread = 512 << 10;
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kSmallestBlockBytes = 16 << 10;
// Past this, even blocks that are too large are better than the whole buffer.
constexpr int64_t kHugeBytes = 16 << 20;
constexpr int64_t kMostBlocks = 4096;

constexpr size_t kMostMembers = 32;
constexpr int kMostPassedOver = 6;

int64_t bytes_in(Value buffer) { return size_of(buffer).hint() * bytes_of(element_of(buffer)); }

class Former {
 public:
  Former(FuncOp function, const Target& target)
      : target_(target), large_bytes_(kLargeBytesPerThread * target.threads) {
    for (KernelOp kernel : function.getOps<KernelOp>()) {
      if (kernel.getBand()) bands_ = kernel.getBandAttr().getInt() + 1;
    }
  }

  /// Returns the last op that it has dealt with.
  Operation* start_at(KernelOp first) {
    const bool writes_much = llvm::any_of(first->getOpOperands(), [&](mlir::OpOperand& use) {
      return bytes_in(use.get()) >= large_bytes_ && may_write(first, use.getOperandNumber());
    });
    if (!writes_much) return first;
    std::optional<Band> best;
    for (const int64_t dim : sliceable(first).dims()) {
      std::optional<Band> band = with_best_count(sliceable(first).domain()[dim], 1,
                                                 [&](Size count) { return grow(first, dim, count); });
      if (band && (!best || saved_bytes(*band) > saved_bytes(*best))) best = std::move(band);
    }
    if (!best) return first;
    std::vector<Band> loops = {*best};
    if (block_bytes(*best) > kBlockBytes || !is_balanced(best->count())) {
      if (std::optional<Band> inner = refine(*best)) loops.push_back(std::move(*inner));
    }
    const Size blocks = loops.size() == 1 ? best->count() : best->count() * loops.back().count();
    const int64_t bytes = block_bytes(*best) * best->count().hint();
    if (!is_balanced(blocks) || (bytes / blocks.hint() > 2 * kBlockBytes && bytes < kHugeBytes)) return first;
    mark_band(loops, bands_++);
    return best->members().back().kernel->kernel();
  }

 private:
  Sliceable& sliceable(KernelOp kernel) { return kernels_.try_emplace(kernel, kernel).first->second; }

  static int64_t saved_bytes(const Band& band) {
    return llvm::sum_of(band.passed_bytes()) * band.count().hint();
  }
  static int64_t block_bytes(const Band& band) { return std::ranges::max(band.passed_bytes()); }
  bool is_balanced(Size blocks) const {
    return target_.is_balanced(blocks.hint(), blocks % target_.threads == 0 ? 2 : Target::kUnevenShare);
  }

  /// The fewest blocks that fit the cache and keep the threads busy, or else the most that there can be. A
  /// symbolic size has no divisor but itself.
  std::optional<Band> with_best_count(Size size, Size outer_blocks,
                                      llvm::function_ref<Band(Size)> make) const {
    std::optional<Band> best;
    Shape counts;
    for (int64_t count = 2; size.is_constant() && count < std::min(size.hint(), kMostBlocks + 1); ++count) {
      if (size % count == 0 && is_balanced(outer_blocks * count)) counts.emplace_back(count);
    }
    if (size.hint() <= kMostBlocks) counts.push_back(size);
    for (const Size count : counts) {
      Band band = make(count);
      if (band.members().empty() || (best && band.members().size() < best->members().size())) break;
      const int64_t bytes = block_bytes(band) / outer_blocks.hint();
      if (bytes >= kSmallestBlockBytes) best = std::move(band);
      if (bytes <= kBlockBytes) break;
    }
    return best;
  }

  Band grow(KernelOp first, int64_t dim, Size count) {
    Band band(count);
    if (!band.add(sliceable(first), dim)) return band;
    int passed_over = 0;
    for (auto next = llvm::dyn_cast<KernelOp>(first->getNextNode());
         next && band.members().size() < kMostMembers; next = llvm::dyn_cast<KernelOp>(next->getNextNode())) {
      // A kernel that needs nothing of the band can run before it.
      if (!band.precedes(next)) {
        if (!next.getPrepares() && ++passed_over > kMostPassedOver) break;
      } else if (llvm::none_of(sliceable(next).dims(),
                               [&](int64_t along) { return band.add(sliceable(next), along); })) {
        break;
      }
    }
    band.trim(large_bytes_);
    return band;
  }

  /// The same kernels with a second loop, such as the heads within a batch.
  std::optional<Band> refine(const Band& outer) const {
    const Band::Member& first = outer.members().front();
    for (const int64_t first_dim : first.kernel->dims()) {
      const auto cut_all = [&](Size count) {
        Band band(count);
        const bool takes_all = llvm::all_of(outer.members(), [&](const Band::Member& member) {
          return llvm::any_of(member.kernel->dims(), [&](int64_t dim) {
            return dim != member.dim && (&member != &first || dim == first_dim) &&
                   band.add(*member.kernel, dim);
          });
        });
        return takes_all ? band : Band(count);
      };
      if (std::optional<Band> inner =
              with_best_count(first.kernel->domain()[first_dim], outer.count(), cut_all))
        return inner;
    }
    return std::nullopt;
  }

  const Target& target_;
  int64_t large_bytes_;
  int64_t bands_ = 0;
  std::map<Operation*, Sliceable> kernels_;
};

}  // namespace

void form_bands(FuncOp function, const Target& target) {
  Former former(function, target);
  for (Operation* op = hoist_allocs(function.front()); op != nullptr; op = op->getNextNode()) {
    if (auto kernel = llvm::dyn_cast<KernelOp>(op)) op = former.start_at(kernel);
  }
}

}  // namespace braze::passes
