#include "tools/cli/pt2/weights.h"

#include <c10/util/safe_numerics.h>

#include "tools/cli/pt2/schema.h"

namespace braze::cli {
namespace {

constexpr int64_t kStrided = 7;

std::vector<int64_t> integers_of(const Json& list) {
  std::vector<int64_t> values;
  for (const Json& item : items_of(list)) values.push_back(integer_of(item.at("as_int")));
  return values;
}

std::optional<SavedTensor> described_by(const Json& entry, const std::string& folder) {
  if (entry.at("use_pickle") != false) return std::nullopt;
  const Json& meta = entry.at("tensor_meta");
  if (integer_of(meta.at("layout")) != kStrided) return std::nullopt;
  return SavedTensor{folder + entry.at("path_name").get<std::string>(), dtype_of(meta.at("dtype")),
                     integers_of(meta.at("sizes")), integers_of(meta.at("strides")),
                     integer_of(meta.at("storage_offset").at("as_int"))};
}

void require_little_endian(const Archive& archive) {
  if (archive.has("byteorder") && archive.read_text("byteorder") != "little")
    fail("the archive is not little-endian. Export the model on a machine that is.");
}

bool fits(c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset, int64_t capacity) {
  if (sizes.size() != strides.size() || offset < 0) return false;
  int64_t room = capacity - offset;
  for (size_t dim = 0; dim < sizes.size() && room > 0; ++dim) {
    int64_t reach = 0;
    if (strides[dim] < 0 || c10::mul_overflows(sizes[dim] - 1, strides[dim], &reach)) return false;
    room -= reach;
  }
  return room > 0;
}

}  // namespace

Weights::Weights(const Archive& archive, const std::vector<std::string>& lists) {
  require_little_endian(archive);
  for (const std::string& list : lists) {
    if (list.ends_with(".json")) {
      const Json config = parse_json(archive.read_text(list));
      for (const auto& [name, entry] : config.at("config").items())
        entries_[name] = {&archive, described_by(entry, list.substr(0, list.rfind('/') + 1))};
    } else {
      const Archive& inner = inner_archives_.emplace_back(archive.read(list));
      require_little_endian(inner);
      for (const auto& [name, tensor] : list_saved_tensors(inner)) entries_[name] = {&inner, tensor};
    }
  }
}

std::string Weights::claim_name(const std::string& name) {
  if (claimed_.insert(name).second) return name;
  for (const auto& [other, entry] : entries_) {
    if (entry == entries_.at(name) && claimed_.insert(other).second) return other;
  }
  return name;
}

at::Tensor Weights::load(const std::string& name) {
  if (!entries_.contains(name)) fail("the archive lacks the weight '", name, "'.", kExportAgain);
  const auto& [archive, tensor] = entries_.at(name);
  if (!tensor)
    fail("the weight '", name,
         "' is no plain, dense tensor, and Braze runs no pickle code. Export the model with plain tensors.");
  const auto& [member, dtype, sizes, strides, offset] = *tensor;
  if (checked_bytes(sizes, dtype) == 0) return at::empty(sizes, dtype);

  c10::Storage& storage = storages_[{archive, member}];
  if (!storage) storage = archive->read(member);
  if (!fits(sizes, strides, offset, static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype))))
    fail("the weight '", name, "' reaches outside its ", storage.nbytes(), " bytes.", kExportAgain);
  return at::empty({0}, dtype).set_(storage, offset, sizes, strides);
}

}  // namespace braze::cli
