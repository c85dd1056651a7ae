#include "tools/cli/pt2/operand.h"

#include <ATen/ScalarOps.h>

namespace braze::cli {
namespace {

using c10::TypeKind;

constexpr int64_t kStrided = 7;

c10::TypePtr without_optional(const c10::TypePtr& type) {
  return type && type->kind() == TypeKind::OptionalType ? type->containedType(0) : type;
}

double real_of(const Json& value) {
  if (value == "Infinity") return HUGE_VAL;
  if (value == "-Infinity") return -HUGE_VAL;
  return value == "NaN" ? NAN : value.get<double>();
}

c10::MemoryFormat memory_format_of(const Json& number) {
  constexpr c10::MemoryFormat kFormats[] = {c10::MemoryFormat::Contiguous, c10::MemoryFormat::ChannelsLast,
                                            c10::MemoryFormat::ChannelsLast3d, c10::MemoryFormat::Preserve};
  const int64_t code = integer_of(number);
  if (code < 1 || code > std::ssize(kFormats)) fail("the graph has an unknown memory format.", kExportAgain);
  return kFormats[code - 1];
}

c10::IValue constant_of(const std::string& kind, const Json& value) {
  if (kind == "as_none") return {};
  if (kind == "as_int") return integer_of(value);
  if (kind == "as_float") return real_of(value);
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string") return value.get<std::string>();
  if (kind == "as_complex") return c10::complex<double>(real_of(value.at("real")), real_of(value.at("imag")));
  if (kind == "as_scalar_type") return dtype_of(value);
  if (kind == "as_memory_format") return memory_format_of(value);
  // Whatever it was exported on.
  if (kind == "as_device") return c10::Device(c10::kCPU);
  if (kind == "as_layout" && integer_of(value) == kStrided) return c10::kStrided;
  fail("the graph has an argument of the kind '", kind,
       "', which Braze cannot read. Export a model of dense tensors.");
}

/// LibTorch takes these as plain integers, and trusts their range.
const char* only_kind_for(TypeKind type) {
  if (type == TypeKind::ScalarTypeType) return "as_scalar_type";
  if (type == TypeKind::LayoutType) return "as_layout";
  return type == TypeKind::MemoryFormatType ? "as_memory_format" : nullptr;
}

bool is_union(const std::string& kind) {
  return kind.starts_with("as_sym_") || kind.starts_with("as_optional_");
}

}  // namespace

Operand::Operand(const Json& argument, const c10::TypePtr& type, PlaceOf place_of)
    : Operand(variant_of(argument).first, variant_of(argument).second, type, place_of) {}

Operand::Operand(const std::string& kind, const Json& value, const c10::TypePtr& type, PlaceOf place_of) {
  const c10::TypePtr plain = without_optional(type);
  if (plain) wanted_ = plain->kind();
  if (wanted_ == TypeKind::ListType && kind != "as_none") {
    item_type_ = plain->containedType(0);
    // One integer may stand for a list of equal ones.
    if (!kind.ends_with('s')) items_.push_back({kind, value, item_type_, place_of});
    for (size_t i = 0; kind.ends_with('s') && i < items_of(value).size(); ++i)
      items_.push_back({kind.substr(0, kind.size() - 1), value[i], item_type_, place_of});
    if (item_type_->kind() == TypeKind::SymIntType) item_type_ = c10::IntType::get();
  } else if (is_union(kind)) {
    *this = Operand(value, type, place_of);
  } else if (const char* only = only_kind_for(wanted_);
             only != nullptr && kind != only && kind != "as_none") {
    fail("the graph has '", kind, "' where it needs '", only, "'.", kExportAgain);
  } else if (kind == "as_tensor" || kind == "as_name") {
    place_ = place_of(kind == "as_name" ? value : value.at("name"));
  } else {
    constant_ = constant_of(kind, value);
  }
}

c10::IValue Operand::evaluate(const std::vector<c10::IValue>& values) const {
  if (item_type_) {
    c10::impl::GenericList list(item_type_);
    for (const Operand& item : items_) list.push_back(item.evaluate(values));
    return list;
  }
  const c10::IValue& value = place_ ? values[*place_] : constant_;
  if (wanted_ == TypeKind::TensorType && value.isScalar())
    return at::native::wrapped_scalar_tensor(value.toScalar());
  if (wanted_ == TypeKind::FloatType && value.isInt()) return static_cast<double>(value.toInt());
  return value;
}

std::vector<std::string> names_in(const Json& output) {
  const auto [kind, value] = variant_of(output);
  if (kind == "as_tensor") return {value.at("name")};
  if (kind == "as_name") return {value};
  if (!value.is_array()) return is_union(kind) ? names_in(value) : std::vector<std::string>(1);
  std::vector<std::string> names;
  for (const Json& item : value)
    names.push_back(is_union(kind) ? names_in(item).at(0) : item.at("name").get<std::string>());
  return names;
}

}  // namespace braze::cli
