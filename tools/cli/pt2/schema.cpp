#include "tools/cli/pt2/schema.h"

namespace braze::cli {

std::pair<const std::string&, const Json&> variant_of(const Json& value) {
  const auto& fields = value.get_ref<const Json::object_t&>();
  if (fields.size() != 1) fail("the graph has a value of no single kind.", kExportAgain);
  return {fields.begin()->first, fields.begin()->second};
}

const Json::array_t& items_of(const Json& list) { return list.get_ref<const Json::array_t&>(); }

int64_t integer_of(const Json& value) {
  if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX))
    fail("the graph has another value where it needs an integer.", kExportAgain);
  return value;
}

c10::ScalarType dtype_of(const Json& number) {
  constexpr c10::ScalarType kTypes[] = {
      c10::kByte,          c10::kChar,  c10::kShort,   c10::kInt,         c10::kLong,
      c10::kHalf,          c10::kFloat, c10::kDouble,  c10::kComplexHalf, c10::kComplexFloat,
      c10::kComplexDouble, c10::kBool,  c10::kBFloat16};
  const int64_t code = integer_of(number);
  if (code < 1 || code > std::ssize(kTypes))
    fail("the model uses dtype number ", code,
         " of torch.export, which Braze lacks. Convert it to float32 or bfloat16.");
  return kTypes[code - 1];
}

}  // namespace braze::cli
