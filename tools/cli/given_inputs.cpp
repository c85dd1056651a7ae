#include "tools/cli/given_inputs.h"

#include <charconv>

#include <c10/util/StringUtil.h>

#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

struct TypeName {
  std::string_view brief;
  std::string_view full;
  c10::ScalarType dtype;
};
constexpr TypeName kTypeNames[] = {{"bool", "b8", c10::kBool},      {"u8", "uint8", c10::kByte},
                                   {"i8", "int8", c10::kChar},      {"i16", "int16", c10::kShort},
                                   {"i32", "int32", c10::kInt},     {"i64", "int64", c10::kLong},
                                   {"f16", "float16", c10::kHalf},  {"bf16", "bfloat16", c10::kBFloat16},
                                   {"f32", "float32", c10::kFloat}, {"f64", "float64", c10::kDouble}};

at::Tensor parse_type(const std::string& given) {
  const auto refuse = [&] {
    fail("'", given,
         "' is neither a file nor a type. Write a type as in --input 'f32[1,3,224,224]', with bool, u8, i8 "
         "to i64, "
         "bf16, or f16 to f64.");
  };
  std::string text = given;
  std::erase(text, ' ');
  const size_t bracket = text.find('[');
  if (bracket == std::string::npos || !text.ends_with(']')) refuse();
  const std::string name = text.substr(0, bracket);
  const auto* known =
      std::ranges::find_if(kTypeNames, [&](const TypeName& t) { return t.brief == name || t.full == name; });
  if (known == std::end(kTypeNames)) refuse();
  std::vector<int64_t> shape;
  const char* last = &text.back();
  for (const char* next = &text[bracket + 1]; next < last;) {
    const auto [end, error] = std::from_chars(next, last, shape.emplace_back());
    if (error != std::errc() || (end != last && *end != ',')) refuse();
    next = end + 1;
  }
  return example_of(known->dtype, shape);
}

}  // namespace

std::string type_text(c10::ScalarType dtype, c10::IntArrayRef shape) {
  const auto* known = std::ranges::find(kTypeNames, dtype, &TypeName::dtype);
  return c10::str(known != std::end(kTypeNames) ? known->brief : c10::toString(dtype), "[",
                  c10::Join(",", shape), "]");
}

at::Tensor example_of(c10::ScalarType dtype, c10::IntArrayRef shape) {
  checked_bytes(shape, dtype);
  return c10::isFloatingType(dtype) ? at::randn(shape).to(dtype) : at::ones(shape, dtype);
}

std::vector<std::string> assign_inputs(const std::vector<std::string>& given,
                                       const std::vector<std::string>& names) {
  std::vector<std::string> assigned(names.size());
  std::vector<std::string> in_order;
  for (const std::string& text : given) {
    const size_t sign = text.find('=');
    const size_t position = std::ranges::find(names, text.substr(0, sign)) - names.begin();
    if (sign == std::string::npos || position == names.size()) {
      in_order.push_back(text);
    } else if (!std::exchange(assigned[position], text.substr(sign + 1)).empty()) {
      fail("input '", names[position], "' is given twice. Give it once.");
    }
  }
  for (const std::string& text : in_order) {
    const auto free = std::ranges::find(assigned, "");
    if (free == assigned.end())
      fail("there are ", given.size(),
           " of --input, but the inputs are: ", names.empty() ? "none" : c10::Join(", ", names),
           ". Give one for each.");
    *free = text;
  }
  return assigned;
}

at::Tensor parse_input(const std::string& given) {
  std::error_code error;
  return std::filesystem::exists(given, error) || given.ends_with(".npy") ? read_npy(given)
                                                                          : parse_type(given);
}

at::Tensor read_npy(const Path& path) {
  return about(path, [&] { return parse_npy(read_file(path, kMaxTensorBytes)); });
}

}  // namespace braze::cli
