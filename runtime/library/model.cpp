#include "runtime/library/model.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "runtime/library/features.h"

namespace braze::runtime {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int32_t kMaxRank = 64;

void require_features(const std::vector<std::string>& needed) {
  if (const std::string_view missing = first_missing(needed); !missing.empty())
    throw std::runtime_error("the library needs " + std::string(missing) +
                             ", which this processor lacks. Compile it again for a lower target.");
}

void check(const char* role, const TensorType& wanted, const braze_tensor& given, bool needs_data = true) {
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
  if (!needs_data) return;
  if (given.data == nullptr && wanted.bytes() > 0) fail("has no data. Point it to an array.");
  if (reinterpret_cast<uintptr_t>(given.data) % wanted.item_bytes() != 0)
    fail("is misaligned. Put it at a multiple of its element's size.");
}

void check_count(const char* role, const std::vector<TensorType>& wanted,
                 std::span<const braze_tensor> given) {
  if (given.size() != wanted.size()) {
    throw std::invalid_argument("the library has " + std::to_string(wanted.size()) + " " + role +
                                (wanted.size() == 1 ? "" : "s") + ", but the call has " +
                                std::to_string(given.size()) + ". Pass one tensor for each.");
  }
}

void check_all(const char* role, const std::vector<TensorType>& wanted, std::span<const braze_tensor> given,
               bool needs_data = true) {
  check_count(role, wanted, given);
  for (size_t i = 0; i < given.size(); ++i) check(role, wanted[i], given[i], needs_data);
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

Choice choose_checked(const Interface& interface, std::span<const braze_tensor> inputs) {
  check_count("input", interface.inputs, inputs);
  Choice choice = choose(interface, inputs);
  check_all("input", choice.inputs, inputs, /*needs_data=*/false);
  return choice;
}

Model::Model(const Contents& contents, ImageReader program, const std::byte* const* blocks, int threads)
    : interface_(contents.interface) {
  require_features(contents.features);
  if (threads < 0 || threads > kMaxThreads) {
    throw std::invalid_argument(std::to_string(threads) + " threads are not possible. Pass 1 to " +
                                std::to_string(kMaxThreads) + ", or 0 for all cores.");
  }
  engine_ = make_engine(interface_, program, blocks, threads);
}

void Model::run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs) {
  check_count("input", interface_.inputs, inputs);
  const bool is_fixed = interface_.sizes.empty();
  const Choice choice = is_fixed ? Choice() : choose(interface_, inputs);
  check_all("input", is_fixed ? interface_.inputs : choice.inputs, inputs);
  check_all("output", is_fixed ? interface_.outputs : choice.outputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto meets = [&](const braze_tensor& other) { return overlap(outputs[i], other); };
    if (std::ranges::any_of(inputs, meets) || std::ranges::any_of(outputs.first(i), meets)) {
      throw std::invalid_argument("output '" + interface_.outputs[i].name +
                                  "' overlaps another tensor of the call. Give it memory of its own.");
    }
  }

  const std::scoped_lock lock(mutex_);
  engine_->run(inputs, outputs, choice);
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
  engine_->read(state.block, [&](const std::byte* block) {
    for_each_run(state, [&](int64_t offset, int64_t dense, int64_t bytes) {
      std::memcpy(static_cast<std::byte*>(tensor.data) + dense, block + offset, bytes);
    });
  });
}

void Model::write(const braze_tensor& tensor) {
  const StateTensor& state = find(tensor);
  const std::scoped_lock lock(mutex_);
  engine_->write(state.block, [&](std::byte* block) {
    for_each_run(state, [&](int64_t offset, int64_t dense, int64_t bytes) {
      std::memcpy(block + offset, static_cast<const std::byte*>(tensor.data) + dense, bytes);
    });
  });
}

}  // namespace braze::runtime
