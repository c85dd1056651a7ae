#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

constexpr const char* kRemedy = " Save or copy it again.";

c10::ScalarType dtype_named(const std::string& name) {
  static const std::map<std::string, c10::ScalarType> kTypes = {
      {"BOOL", c10::kBool}, {"U8", c10::kByte},   {"I8", c10::kChar},       {"I16", c10::kShort},
      {"I32", c10::kInt},   {"I64", c10::kLong},  {"BF16", c10::kBFloat16}, {"F16", c10::kHalf},
      {"F32", c10::kFloat}, {"F64", c10::kDouble}};
  if (!kTypes.contains(name)) fail("a tensor is ", name, ", which no library holds. Convert it.");
  return kTypes.at(name);
}

}  // namespace

std::map<std::string, at::Tensor> parse_safetensors(std::string_view file) {
  const uint64_t header_bytes = little_endian(file);
  if (file.size() < sizeof(header_bytes) || header_bytes > file.size() - sizeof(header_bytes))
    fail("the safetensors file is truncated.", kRemedy);
  const std::string_view data = file.substr(sizeof(header_bytes) + header_bytes);
  std::map<std::string, at::Tensor> tensors;
  try {
    const Json header = parse_json(file.substr(sizeof(header_bytes), header_bytes));
    size_t total = 0;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name == "__metadata__") continue;
      const c10::ScalarType dtype = dtype_named(entry.at("dtype"));
      const std::vector<int64_t> shape = entry.at("shape");
      const auto [first, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
      const auto bytes = static_cast<size_t>(checked_bytes(shape, dtype));
      total += bytes;
      if (first > end || end > data.size() || end - first != bytes || total > data.size())
        fail("'", name, "' does not fit the safetensors file, which is truncated or damaged.", kRemedy);
      tensors[name] = tensor_from(data.substr(first, bytes), shape, dtype);
    }
  } catch (const Json::exception& error) {
    fail("the safetensors header is damaged: ", cause_of(error), ".", kRemedy);
  }
  return tensors;
}

}  // namespace braze::cli
