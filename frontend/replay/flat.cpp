#include <braze/internal/flat.h>

namespace braze::internal {

void flatten(Flat& flat, const c10::IValue& value) {
  enum Kind : int8_t { kTensor, kNone, kBool, kInt, kReal, kText, kTuple, kList, kDict };
  const auto add = [&](Kind kind, const auto& contents) {
    flat.add_integer(kind);
    flatten(flat, contents);
  };
  if (value.isTensor() && value.toTensor().defined()) return add(kTensor, value.toTensor());
  if (value.isNone()) return flat.add_integer(kNone);
  if (value.isBool()) return add(kBool, value.toBool());
  if (value.isInt()) return add(kInt, value.toInt());
  if (value.isDouble()) return add(kReal, value.toDouble());
  if (value.isString()) return add(kText, value.toStringRef());
  if (value.isTuple()) return add(kTuple, value.toTupleRef().elements().asArrayRef());
  if (value.isList()) return add(kList, value.toListRef());
  if (!value.isGenericDict()) {
    flat.unknown_type = value.isTensor() ? "value with an undefined tensor" : value.tagKind();
    return;
  }
  add(kDict, value.toGenericDict().size());
  for (const auto& entry : value.toGenericDict()) flatten(flat, std::tie(entry.key(), entry.value()));
}

void replace_tensors(c10::IValue& value, NextTensor next) {
  // Containers are shared between copies of an IValue, so each is made anew.
  const auto replaced = [&](c10::IValue item) {
    replace_tensors(item, next);
    return item;
  };
  if (value.isTensor()) {
    value = next();
  } else if (value.isTuple()) {
    std::vector<c10::IValue> items = value.toTupleRef().elements().vec();
    replace_tensors(items, next);
    const c10::TupleTypePtr type = value.toTupleRef().type();
    value = type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                           : c10::ivalue::Tuple::create(std::move(items));
  } else if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(replaced(item));
    value = list;
  } else if (value.isGenericDict()) {
    c10::impl::GenericDict dict(value.toGenericDict().keyType(), value.toGenericDict().valueType());
    for (const auto& entry : value.toGenericDict()) {
      c10::IValue key = replaced(entry.key());
      dict.insert(std::move(key), replaced(entry.value()));
    }
    value = dict;
  }
}

}  // namespace braze::internal
