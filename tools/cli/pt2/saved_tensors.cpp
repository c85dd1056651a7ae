#include "tools/cli/pt2/saved_tensors.h"

#include "tools/cli/pt2/pickle.h"

namespace braze::cli {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

constexpr int kMaxWrappers = 4;

bool is_tuple(const Value& value, size_t size) {
  return value.kind == Kind::Sequence && value.items.size() == size;
}

std::optional<c10::ScalarType> dtype_of(const Value& storage_class) {
  for (const c10::ScalarType dtype :
       {c10::kBool, c10::kByte, c10::kChar, c10::kShort, c10::kInt, c10::kLong, c10::kBFloat16, c10::kHalf,
        c10::kFloat, c10::kDouble, c10::kComplexFloat, c10::kComplexDouble}) {
    if (storage_class.text == c10::str("torch.", dtype, "Storage")) return dtype;
  }
  return std::nullopt;
}

std::vector<int64_t> integers_of(const Value& tuple) {
  if (std::ssize(tuple.items) > kMaxRank)
    fail("a tensor has ", tuple.items.size(), " dims. The limit is ", kMaxRank, ".");
  std::vector<int64_t> integers;
  integers.reserve(tuple.items.size());
  for (const Value* item : tuple.items) integers.push_back(item->kind == Kind::Integer ? item->integer : -1);
  return integers;
}

/// The arguments are a storage, an offset, sizes, strides, requires_grad and hooks. A seventh would mark a
/// lazy negation or conjugation. The storage is a tag, a class, a key, a device and a size.
std::optional<SavedTensor> plain_tensor(const Value& arguments) {
  if (!is_tuple(arguments, 6) || !is_tuple(*arguments.items[0], 5)) return std::nullopt;
  const std::vector<const Value*>& storage = arguments.items[0]->items;
  const std::optional<c10::ScalarType> dtype = dtype_of(*storage[1]);
  if (!dtype || storage[2]->text.size() > UINT8_MAX) return std::nullopt;
  return SavedTensor{"data/" + storage[2]->text, *dtype, integers_of(*arguments.items[2]),
                     integers_of(*arguments.items[3]), arguments.items[1]->integer};
}

/// Sees through the calls that only make a parameter of a tensor, or give it attributes.
std::optional<SavedTensor> tensor_from_call(const Value& callee, const Value& arguments, int depth = 0) {
  if (depth > kMaxWrappers || arguments.items.empty()) return std::nullopt;
  if (callee.text == "torch._utils._rebuild_tensor_v2") return plain_tensor(arguments);
  const std::vector<const Value*>& items = arguments.items;
  if (callee.text.starts_with("torch._utils._rebuild_parameter") && items[0]->kind == Kind::Call)
    return tensor_from_call(*items[0]->items[0], *items[0]->items[1], depth + 1);
  if (callee.text == "torch._tensor._rebuild_from_type_v2" && items.size() == 4 &&
      items[1]->text == "torch.Tensor")
    return tensor_from_call(*items[0], *items[2], depth + 1);
  return std::nullopt;
}

}  // namespace

std::map<std::string, std::optional<SavedTensor>> list_saved_tensors(const Archive& archive) {
  const Pickle pickle(archive.read_text("data.pkl"));
  const Value& dict = pickle.root();
  std::map<std::string, std::optional<SavedTensor>> tensors;
  // An OrderedDict is a call, whose callee and arguments come before its items.
  for (size_t key = dict.kind == Kind::Call ? 2 : 0; key + 1 < dict.items.size(); key += 2) {
    const Value& value = *dict.items[key + 1];
    tensors[dict.items[key]->text] =
        value.kind == Kind::Call ? tensor_from_call(*value.items[0], *value.items[1]) : std::nullopt;
  }
  return tensors;
}

}  // namespace braze::cli
