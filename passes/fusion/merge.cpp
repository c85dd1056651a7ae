// The groups stay in a valid order throughout. Two merge only if one can move to the other without passing
// anything that it depends on or that depends on it, so no search for cycles is needed.
#include "passes/fusion/groups.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// More streams than this defeat the hardware's prefetcher.
constexpr size_t kMaxLargeInputs = 12;

bool is_large(const Group& group, Value input) {
  return size_of(behind_views(input)).hint() >= product(group.domain).hint();
}

/// Whether all that the group loads and stores elementwise can be done with plain vectors along `dim`.
bool streams_along(const Group& group, int64_t dim) {
  const auto streams = [&](Value value) { return access_of(value).is_streamed_along(dim); };
  if (!llvm::all_of(group.inputs, streams)) return false;
  return llvm::all_of(group.ops, [&](Operation* op) {
    if (auto write = llvm::dyn_cast<WriteOp>(op)) return write.getStrides()[dim] == 1;
    return op != group.ops.back() || !llvm::isa<MapOp>(op) || streams(op->getResult(0));
  });
}

bool is_map_to_keep(Operation* op) {
  return llvm::isa<MapOp>(op) && llvm::any_of(op->getUsers(), [](Operation* user) {
           auto write = llvm::dyn_cast<WriteOp>(user);
           return write && is_kept(write.getBuffer());
         });
}

class Merger {
 public:
  explicit Merger(Grouping& grouping) : grouping_(grouping) {
    for (const Group& group : grouping.groups) {
      for (const Value input : group.inputs) link(grouping.producer(input), &group);
    }
    link_memory_conflicts();
    link_calls();
  }

  void run() {
    for (Group& first : grouping_.groups) {
      Group* group = &first;
      if (group->ops.empty() || group->is_call) continue;
      Operation* member = group->ops.back();
      for (Operation* candidate : candidates(*group)) {
        try_merge(*grouping_.group_of[candidate], *grouping_.group_of[member]);
      }
    }
  }

 private:
  using Neighbours = llvm::DenseSet<const Group*>;

  void link(const Group* before, const Group* after) {
    if (before == nullptr || before == after) return;
    successors_[before].insert(after);
    predecessors_[after].insert(before);
  }

  void link_memory_conflicts() {
    for (const auto& [buffer, touches] : touches_by_buffer(grouping_)) {
      for (const auto& [write, writer] : touches) {
        if (!write->writes) continue;
        for (const auto& [touch, other] : touches) {
          if (!touch->conflicts_with(*write)) continue;
          other->position < writer->position ? link(other, writer) : link(writer, other);
        }
      }
    }
  }

  /// A call can fail. The writes that the user can see must then be done on one side of it and not on the
  /// other.
  void link_calls() {
    const Group* last_call = nullptr;
    llvm::SmallVector<const Group*> writers;
    for (const Group& group : grouping_.groups) {
      if (group.is_call && llvm::isa<CallOp>(group.ops.front())) {
        for (const Group* writer : std::exchange(writers, {})) link(writer, &group);
        link(std::exchange(last_call, &group), &group);
      } else if (llvm::any_of(group.touches, [](const Touch& t) { return t.writes && is_kept(t.buffer); })) {
        link(last_call, &group);
        writers.push_back(&group);
      } else if (llvm::any_of(group.ops, is_map_to_keep)) {
        // Before the call, its value would have to wait for that write in a temporary.
        link(last_call, &group);
      }
    }
  }

  /// An op of each group worth joining: the producers of inputs, latest first, then other readers of them.
  llvm::SmallVector<Operation*> candidates(const Group& group) {
    llvm::SmallVector<Operation*> found;
    for (const Value input : group.inputs) {
      if (grouping_.group_of.contains(input.getDefiningOp())) found.push_back(input.getDefiningOp());
    }
    llvm::sort(found, [&](Operation* a, Operation* b) {
      return grouping_.position_of[a] > grouping_.position_of[b];
    });
    for (const Value input : group.inputs) {
      if (group.contraction || !is_large(group, input)) continue;
      if (Operation* reader = std::exchange(last_reader_[input], group.ops.back())) {
        found.push_back(reader);
      }
    }
    return found;
  }

  bool loops_agree(const Group& a, const Group& b) const {
    if (a.is_call || b.is_call || a.streams || b.streams || a.domain != b.domain ||
        a.ops.size() + b.ops.size() > kMaxGroupOps)
      return false;
    if (a.contraction || b.contraction) {
      const Group& host = a.contraction ? a : b;
      const Group& epilogue = a.contraction ? b : a;
      const bool uses_result =
          llvm::any_of(epilogue.inputs, [&](Value v) { return grouping_.producer(v) == &host; });
      return uses_result && !epilogue.contracts() && !epilogue.reduced_axes &&
             streams_along(epilogue, ContractOp(host.contraction).getChannels()[0]);
    }
    if (a.reduced_axes && b.reduced_axes && a.reduced_axes != b.reduced_axes) return false;
    if (!a.reduced_axes && !b.reduced_axes) return true;
    // Only elementwise kernels can transpose on the way.
    return llvm::any_of(sequence(std::ssize(a.domain)), [&](int64_t dim) {
      return a.domain[dim] != 1 && streams_along(a, dim) && streams_along(b, dim);
    });
  }

  /// Whether each position of `later` needs only what the same position of `earlier` does.
  bool flows_elementwise(const Group& earlier, const Group& later) const {
    size_t large_inputs = llvm::count_if(earlier.inputs, [&](Value v) { return is_large(earlier, v); });
    for (const Value input : later.inputs) {
      if (grouping_.producer(input) == &earlier) {
        if (!llvm::isa<MapOp, ContractOp>(input.getDefiningOp()) || later.contracts()) return false;
      } else if (is_large(later, input) && !earlier.inputs.contains(input)) {
        ++large_inputs;
      }
    }
    for (const Touch& first : earlier.touches) {
      for (const Touch& second : later.touches) {
        if (first.conflicts_with(second) && !first.updates_in_place(second, later.domain)) return false;
      }
    }
    return large_inputs <= kMaxLargeInputs;
  }

  void try_merge(Group& a, Group& b) {
    Group& earlier = a.position < b.position ? a : b;
    Group& later = a.position < b.position ? b : a;
    if (&a == &b || !loops_agree(earlier, later) || !flows_elementwise(earlier, later)) return;
    // Hoisting comes first: it uses values while they are in cache, and shortens their lives.
    if (llvm::all_of(predecessors_[&later],
                     [&](const Group* g) { return g->position <= earlier.position; })) {
      absorb(earlier, later, earlier.position);
    } else if (llvm::all_of(successors_[&earlier],
                            [&](const Group* g) { return g->position >= later.position; })) {
      absorb(earlier, later, later.position);
    }
  }

  void absorb(Group& earlier, Group& later, int64_t position) {
    earlier.position = position;
    if (later.contraction) earlier.contraction = later.contraction;
    if (later.reduced_axes) earlier.reduced_axes = later.reduced_axes;
    for (const Value input : later.inputs) {
      if (grouping_.producer(input) != &earlier) earlier.inputs.insert(input);
    }
    for (Operation* op : later.ops) grouping_.group_of[op] = &earlier;
    earlier.ops.append(later.ops);
    earlier.touches.append(later.touches);
    for (const Group* before : std::exchange(predecessors_[&later], {})) {
      successors_[before].erase(&later);
      link(before, &earlier);
    }
    for (const Group* after : std::exchange(successors_[&later], {})) {
      predecessors_[after].erase(&later);
      link(&earlier, after);
    }
    later = {};
  }

  Grouping& grouping_;
  llvm::DenseMap<const Group*, Neighbours> predecessors_;
  llvm::DenseMap<const Group*, Neighbours> successors_;
  llvm::DenseMap<Value, Operation*> last_reader_;
};

}  // namespace

void merge_groups(Grouping& grouping) { Merger(grouping).run(); }

}  // namespace braze::passes
