#include "frontend/export/blocks.h"

#include "frontend/lowering/lower.h"
#include "frontend/replay/inputs.h"

namespace braze::internal {
namespace {

constexpr int64_t kAlignment = 64;

static_assert(static_cast<int>(ir::Element::F64) == BRAZE_F64 &&
              static_cast<int>(ir::Element::BF16) == BRAZE_BF16);

}  // namespace

runtime::TensorType type_of(const std::string& name, const at::Tensor& tensor) {
  const std::optional<ir::Element> element = element_for(tensor.scalar_type());
  if (!element)
    throw std::runtime_error(
        c10::str("'", name, "' is ", tensor.scalar_type(), ", which a library cannot hold. Convert it."));
  return {name, static_cast<int32_t>(*element), tensor.sizes().vec()};
}

int64_t Blocks::cover(const c10::Storage& storage, int64_t first, int64_t end) {
  const auto [entry, is_new] = numbers_.try_emplace(storage.unsafeGetStorageImpl(), parts_.size());
  if (is_new) {
    parts_.push_back({storage});
    package_.interface.blocks.emplace_back();
  }
  Part& part = parts_[entry->second];
  part.first = std::min(part.first, first / kAlignment * kAlignment);
  part.end = std::max(part.end, end);
  return entry->second;
}

void Blocks::add_state(std::string name, const at::Tensor& tensor, bool is_listed) {
  if (!element_for(tensor.scalar_type())) return;
  while (!names_.insert(name).second) name += '_';
  const int64_t first = tensor.numel() > 0 ? offset_in_bytes(tensor) : 0;
  const auto span = static_cast<int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
  package_.interface.state.push_back({type_of(name, tensor), cover(tensor.storage(), first, first + span),
                                      first, tensor.strides().vec(), is_listed});
}

void Blocks::add_argument(const c10::Storage& storage, int64_t first, int64_t end, bool is_written) {
  const int64_t block = cover(storage, first, end);
  package_.interface.arguments.push_back({runtime::Source::Kind::Block, block, first});
  if (is_written) package_.interface.blocks[block].is_written = true;
}

void Blocks::finish() {
  runtime::Interface& interface = package_.interface;
  for (size_t block = 0; block < parts_.size(); ++block) {
    const auto& [storage, first, end] = parts_[block];
    const auto* data = static_cast<const char*>(storage.data());
    interface.blocks[block].bytes = std::ssize(package_.blocks.emplace_back(data + first, data + end));
  }
  for (runtime::StateTensor& state : interface.state) state.offset -= parts_[state.block].first;
  for (runtime::Source& source : interface.arguments) {
    if (source.kind == runtime::Source::Kind::Block) source.offset -= parts_[source.number].first;
  }
}

}  // namespace braze::internal
