#include "runtime/library/model.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <unistd.h>

#include "runtime/library/features.h"

namespace braze::runtime {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int kMaxThreads = 1024;
constexpr int32_t kMaxRank = 64;

void require_features(const std::vector<std::string>& needed) {
  for (const auto& [feature, present] : optional_features()) {
    if (present || std::ranges::find(needed, feature) == needed.end()) continue;
    throw std::runtime_error("the library needs " + std::string(feature) +
                             ", which this processor lacks. Compile it again for a lower target.");
  }
}

void check(const char* role, const TensorType& wanted, const braze_tensor& given) {
  const auto fail = [&](const std::string& problem) {
    throw std::invalid_argument(role + (" '" + wanted.name + "' ") + problem);
  };
  if (given.rank < 0 || given.rank > kMaxRank || (given.rank > 0 && given.shape == nullptr))
    fail("has no valid shape. Pass " + wanted.text() + ".");
  const std::span shape(given.shape, given.rank);
  if (given.dtype != wanted.dtype || !std::ranges::equal(shape, wanted.shape)) {
    fail("is " + TensorType{"", given.dtype, {shape.begin(), shape.end()}}.text() + ", but the library has " +
         wanted.text() + ". Pass that, or compile it again.");
  }
  if (given.data == nullptr && wanted.bytes() > 0) fail("has no data. Point it to an array.");
  if (reinterpret_cast<uintptr_t>(given.data) % wanted.item_bytes() != 0)
    fail("is misaligned. Put it at a multiple of its element's size.");
}

void check_all(const char* role, const std::vector<TensorType>& wanted, std::span<const braze_tensor> given) {
  if (given.size() != wanted.size()) {
    throw std::invalid_argument("the library has " + std::to_string(wanted.size()) + " " + role +
                                (wanted.size() == 1 ? "" : "s") + ", but the call has " +
                                std::to_string(given.size()) + ". Pass one tensor for each.");
  }
  for (size_t i = 0; i < given.size(); ++i) check(role, wanted[i], given[i]);
}

bool overlap(const braze_tensor& a, const braze_tensor& b) {
  const auto first_a = reinterpret_cast<uintptr_t>(a.data);
  const auto first_b = reinterpret_cast<uintptr_t>(b.data);
  return std::max(first_a, first_b) < std::min(first_a + braze_bytes(&a), first_b + braze_bytes(&b));
}

/// Calls `visit(offset in the block, offset in row-major order, bytes)` for each run of elements.
template <typename Visit>
void for_each_run(const StateTensor& tensor, const Visit& visit) {
  const std::vector<int64_t>& shape = tensor.type.shape;
  const int64_t item_bytes = tensor.type.item_bytes();
  int64_t run = item_bytes;
  size_t outer = shape.size();
  while (outer > 0 && (shape[outer - 1] == 1 || tensor.strides[outer - 1] * item_bytes == run))
    run *= shape[--outer];
  for (int64_t dense = 0, end = tensor.type.bytes(); dense < end; dense += run) {
    int64_t offset = tensor.offset;
    int64_t rest = dense / run;
    for (size_t dim = outer; dim-- > 0; rest /= shape[dim])
      offset += rest % shape[dim] * tensor.strides[dim] * item_bytes;
    visit(offset, dense, run);
  }
}

}  // namespace

void Model::Free::operator()(std::byte* data) const { ::operator delete(data, kAlignment); }

Model::Model(const Contents& contents, const std::byte* const* blocks, int threads)
    : interface_(contents.interface),
      program_(contents.program),
      blocks_(blocks, blocks + interface_.blocks.size()),
      copies_(blocks_.size()),
      stale_(program_.argument_count, true) {
  require_features(contents.features);
  if (threads < 0 || threads > kMaxThreads) {
    throw std::invalid_argument(std::to_string(threads) + " threads are not possible. Pass 1 to " +
                                std::to_string(kMaxThreads) + ", or 0 for all cores.");
  }
  for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
    if (interface_.blocks[block].is_written) writable(block);
  }
  host_.max_threads = threads > 0 ? threads : default_team_size();
  host_.run_team = [this](const std::function<void(int, int)>& work) {
    forget_team_of_parent();
    if (!team_) team_ = std::make_unique<Team>(host_.max_threads);
    team_->run(work);
  };
  host_.call = [this](int64_t check, std::span<void* const> operands) {
    if (*static_cast<const int32_t*>(operands.front()) != 0)
      throw std::runtime_error(interface_.checks[check]);
  };
}

Model::~Model() { forget_team_of_parent(); }

/// A forked process has none of the threads, so it can neither use nor join them.
void Model::forget_team_of_parent() {
  const pid_t process = getpid();
  if (std::exchange(team_process_, process) != process) std::ignore = team_.release();
}

std::byte* Model::writable(int64_t block) {
  if (!copies_[block]) {
    const int64_t bytes = interface_.blocks[block].bytes;
    copies_[block].reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
    std::memcpy(copies_[block].get(), blocks_[block], bytes);
    blocks_[block] = copies_[block].get();
  }
  return copies_[block].get();
}

void Model::run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs) {
  check_all("input", interface_.inputs, inputs);
  check_all("output", interface_.outputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto meets = [&](const braze_tensor& other) { return overlap(outputs[i], other); };
    if (std::ranges::any_of(inputs, meets) || std::ranges::any_of(outputs.first(i), meets)) {
      throw std::invalid_argument("output '" + interface_.outputs[i].name +
                                  "' overlaps another tensor of the call. Give it memory of its own.");
    }
  }

  const std::scoped_lock lock(mutex_);
  std::vector<void*> arguments;
  arguments.reserve(program_.argument_count);
  for (const auto [kind, number, offset] : interface_.arguments) {
    void* start = kind == Source::Kind::Block ? const_cast<std::byte*>(blocks_[number])
                                              : (kind == Source::Kind::Input ? inputs : outputs)[number].data;
    arguments.push_back(static_cast<std::byte*>(start) + offset);
  }
  add_prepared_arguments(program_, prepared_, arguments);
  if (!stale_.empty()) prepare(program_, arguments, stale_, host_);
  stale_.clear();
  execute(program_, arguments, arena_, host_);
}

const StateTensor& Model::find(const braze_tensor& tensor) const {
  const std::string_view name = tensor.name != nullptr ? tensor.name : "";
  for (const StateTensor& state : interface_.state) {
    if (state.type.name != name) continue;
    check("state", state.type, tensor);
    return state;
  }
  throw std::invalid_argument("the library has no state named '" + std::string(name) +
                              "'. `braze inspect` lists the names.");
}

void Model::read(const braze_tensor& tensor) {
  const StateTensor& state = find(tensor);
  const std::scoped_lock lock(mutex_);
  for_each_run(state, [&](int64_t offset, int64_t dense, int64_t bytes) {
    std::memcpy(static_cast<std::byte*>(tensor.data) + dense, blocks_[state.block] + offset, bytes);
  });
}

void Model::write(const braze_tensor& tensor) {
  const StateTensor& state = find(tensor);
  const std::scoped_lock lock(mutex_);
  stale_.resize(program_.argument_count);
  std::byte* block = writable(state.block);
  for (size_t i = 0; i < interface_.arguments.size(); ++i) {
    const Source& source = interface_.arguments[i];
    if (source.kind == Source::Kind::Block && source.number == state.block) stale_[i] = true;
  }
  for_each_run(state, [&](int64_t offset, int64_t dense, int64_t bytes) {
    std::memcpy(block + offset, static_cast<const std::byte*>(tensor.data) + dense, bytes);
  });
}

}  // namespace braze::runtime
