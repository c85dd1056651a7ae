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

Weights::Weights(const Archive& archive, const std::string& model) : archive_(archive) {
  for (const char* kind : {"weights", "constants"}) {
    const std::string folder = c10::str("data/", kind, "/");
    if (archive.has(folder + model + ".pt"))
      fail(
          "the weights are pickled, as older PyTorch wrote them. Export the model with PyTorch " TORCH_VERSION
          ".");
    const Json config = parse_json(archive.read_text(c10::str(folder, model, "_", kind, "_config.json")));
    for (const auto& [name, entry] : config.at("config").items()) entries_[name] = {folder, entry};
  }
}

at::Tensor Weights::load(const std::string& name) {
  if (!entries_.contains(name)) fail("the archive lacks the weight '", name, "'.", kExportAgain);
  const auto& [folder, entry] = entries_.at(name);
  if (entry.at("use_pickle") != false)
    fail("the weight '", name,
         "' is pickled, and Braze runs no pickle code. Export the model with plain tensors.");
  const Json& meta = entry.at("tensor_meta");
  if (integer_of(meta.at("layout")) != kStrided)
    fail("the weight '", name, "' is not dense. Export the model with dense ones.");
  const c10::ScalarType dtype = dtype_of(meta.at("dtype"));
  const std::vector<int64_t> sizes = integers_of(meta.at("sizes"));
  if (checked_bytes(sizes, dtype) == 0) return at::empty(sizes, dtype);

  const std::string path = folder + entry.at("path_name").get<std::string>();
  c10::Storage& storage = storages_[path];
  if (!storage) storage = archive_.read(path);
  const std::vector<int64_t> strides = integers_of(meta.at("strides"));
  const int64_t offset = integer_of(meta.at("storage_offset").at("as_int"));
  if (!fits(sizes, strides, offset, static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype))))
    fail("the weight '", name, "' reaches outside its ", storage.nbytes(), " bytes.", kExportAgain);
  return at::empty({0}, dtype).set_(storage, offset, sizes, strides);
}

}  // namespace braze::cli
