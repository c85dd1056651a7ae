#include "frontend/execution/cpu/prepared_weights.h"

#include <ATen/core/functional.h>

#include "frontend/execution/cpu/packs.h"
#include "frontend/support/fork.h"
#include "runtime/resources.h"

namespace braze::internal {

struct PreparedWeights::Copy {
  explicit Copy(int64_t size) : data(memory.reserve(size)), bytes(size) {}

  runtime::Arena memory;
  std::byte* data;
  int64_t bytes;
  std::vector<Stamp> stamps;  ///< Of the sources that it was made of.
  int64_t version = 0;        ///< The run that made it.
};

namespace {

using Copy = PreparedWeights::Copy;

constexpr int64_t kShareOfMemory = 8;

/// Holds the latest copy of one pack of one weight, while any program uses that.
struct Shelf {
  std::shared_ptr<Copy> copy;
  int64_t users = 0;
  int64_t last_use = 0;
};

/// By recipe, and by the addresses of the sources.
using Shelves = std::map<std::pair<std::vector<int64_t>, std::vector<void*>>, Shelf>;

struct Store {
  ForkSafeMutex mutex;  ///< Also guards which shelves the programs use.
  Shelves shelves;
  int64_t runs = 0;

  bool has_recipe(const std::vector<int64_t>& recipe) {
    const std::scoped_lock lock(mutex);
    const auto first = shelves.lower_bound({recipe, {}});
    return first != shelves.end() && first->first.first == recipe;
  }

  /// Spares those used in `run` or later.
  void keep_to(int64_t limit, int64_t run) {
    std::vector<Shelf*> filled;
    int64_t bytes = 0;
    for (auto& [key, shelf] : shelves) {
      if (!shelf.copy) continue;
      filled.push_back(&shelf);
      bytes += shelf.copy->bytes;
    }
    if (bytes <= limit) return;
    std::ranges::sort(filled, {}, &Shelf::last_use);
    for (Shelf* shelf : filled) {
      if (bytes > limit && shelf->last_use < run) bytes -= std::exchange(shelf->copy, nullptr)->bytes;
    }
  }
};

Store& store() {
  static auto* const instance = new Store();
  return *instance;
}

/// Whether `own` has the pack's part of `all`, which has an entry for each argument.
template <typename T>
bool is_part_of(const std::vector<T>& own, const std::vector<T>& all, const Pack& pack) {
  return std::ranges::equal(own, pack.sources, {}, {}, [&](int32_t source) { return all[source]; });
}

}  // namespace

/// A pack of this program, and its shelf for the arguments of the last run.
struct PreparedWeights::Use {
  Pack pack;
  std::optional<Shelves::iterator> place;
  std::shared_ptr<Copy> spare;  ///< Until the first run.

  /// Returns the copy if nobody else had a use for it.
  std::shared_ptr<Copy> leave() {
    const std::optional<Shelves::iterator> left = std::exchange(place, std::nullopt);
    if (!left || --(*left)->second.users > 0) return nullptr;
    return std::move(store().shelves.extract(*left).mapped().copy);
  }

  Shelf& shelf_for(const std::vector<void*>& arguments) {
    if (place && is_part_of((*place)->first.second, arguments, pack)) return (*place)->second;
    std::vector<void*> addresses;
    addresses.reserve(pack.sources.size());
    for (const int32_t source : pack.sources) addresses.push_back(arguments[source]);
    // Its memory serves again. Stamps, not addresses, say what a copy is good for.
    const Shelf fresh{.copy = leave()};
    Shelf& shelf = place.emplace(store().shelves.try_emplace({pack.recipe, addresses}, fresh).first)->second;
    ++shelf.users;
    return shelf;
  }
};

int64_t PreparedWeights::limit() { return runtime::memory_limit() / kShareOfMemory; }

PreparedWeights::PreparedWeights(const runtime::Program& program) : program_(program) {
  for (Pack& pack : packs_of(program)) uses_.push_back({.pack = std::move(pack)});
}

PreparedWeights::~PreparedWeights() {
  const std::scoped_lock lock(store().mutex);
  for (Use& use : uses_) use.leave();
}

void PreparedWeights::take_memory() {
  for (Use& use : uses_) {
    if (store().has_recipe(use.pack.recipe)) continue;
    use.spare = std::make_shared<Copy>(use.pack.bytes);
    std::fill_n(use.spare->data, use.pack.bytes, std::byte());
  }
}

void PreparedWeights::bind(const Copies& copies, std::vector<void*>& arguments) const {
  arguments.resize(program_.argument_count);
  for (size_t i = 0; i < uses_.size(); ++i) {
    for (const Pack::Buffer& buffer : uses_[i].pack.buffers)
      arguments[buffer.argument] = copies[i]->data + buffer.offset;
  }
}

std::vector<int64_t> PreparedWeights::versions_of(const Copies& copies) {
  return c10::fmap(copies, [](const std::shared_ptr<Copy>& copy) { return copy->version; });
}

PreparedWeights::Copies PreparedWeights::latest(std::vector<void*>& arguments) {
  Copies copies;
  const std::scoped_lock lock(store().mutex);
  for (const Use& use : uses_) {
    if (!use.place || !(*use.place)->second.copy) return {};
    copies.push_back((*use.place)->second.copy);
  }
  bind(copies, arguments);
  return copies;
}

PreparedWeights::Copies PreparedWeights::provide(c10::function_ref<std::vector<Stamp>()> stamp,
                                                 std::vector<void*>& arguments, const runtime::Host& host) {
  const std::vector<Stamp> stamps = stamp();
  Copies copies(uses_.size());
  std::vector<size_t> due;
  int64_t run = 0;
  {
    const std::scoped_lock lock(store().mutex);
    run = ++store().runs;
    for (size_t i = 0; i < uses_.size(); ++i) {
      Shelf& shelf = uses_[i].shelf_for(arguments);
      shelf.last_use = run;
      copies[i] = std::move(uses_[i].spare);
      if (shelf.copy && is_part_of(shelf.copy->stamps, stamps, uses_[i].pack)) {
        copies[i] = shelf.copy;
        continue;
      }
      due.push_back(i);
      // Another thread may be running on the old copy.
      if (shelf.copy.use_count() == 1) copies[i] = std::move(shelf.copy);
    }
  }
  for (const size_t i : due) {
    if (!copies[i]) copies[i] = std::make_shared<Copy>(uses_[i].pack.bytes);
    copies[i]->version = run;
  }
  bind(copies, arguments);
  if (due.empty()) return copies;

  std::vector<bool> stale(program_.argument_count);
  for (const size_t i : due) {
    for (const Pack::Buffer& buffer : uses_[i].pack.buffers) stale[buffer.argument] = true;
  }
  runtime::prepare(program_, arguments, std::move(stale), host);
  // Another thread or process may have been writing meanwhile, and may go on to write back what was there.
  const std::vector<Stamp> later = stamp();
  static const int64_t kLimit = limit();
  const std::scoped_lock lock(store().mutex);
  for (const size_t i : due) {
    copies[i]->stamps.clear();
    for (const int32_t source : uses_[i].pack.sources)
      copies[i]->stamps.push_back(stamps[source] == later[source] ? later[source] : Stamp());
    uses_[i].shelf_for(arguments).copy = copies[i];
  }
  store().keep_to(kLimit, run);
  return copies;
}

}  // namespace braze::internal
