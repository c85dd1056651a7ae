// Internal: arguments and results as a list of tensors and a key, which is what guards compare.
#pragma once

#include <bit>
#include <map>
#include <optional>
#include <string>

#include <ATen/core/ivalue.h>
#include <braze/internal/visibility.h>
#include <torch/data/example.h>

namespace braze::internal {

/// An integer or a float of the host code.
struct HostNumber {
  double value = 0;
  bool is_integer = false;
};

struct Flat {
  /// The structure and the plain values.
  std::vector<int64_t> key;
  std::vector<at::Tensor> tensors;
  /// Those that may change without changing the key.
  std::vector<HostNumber> numbers;
  /// The type of a value that none of these can express.
  std::string unknown_type;

  void add_integer(int64_t value) { key.push_back(value); }
  void add_real(double value) { key.push_back(std::bit_cast<int64_t>(value)); }
  void add_identity(const void* object) { key.push_back(reinterpret_cast<intptr_t>(object)); }
  void add_text(std::string_view text) {
    key.push_back(std::ssize(text));
    key.insert(key.end(), text.begin(), text.end());
  }
};

using NextTensor = c10::function_ref<at::Tensor()>;

BRAZE_EXPORT void flatten(Flat& flat, const c10::IValue& value);
BRAZE_EXPORT void replace_tensors(c10::IValue& value, NextTensor next);

template <typename T>
concept PlainValue = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, std::string>;

/// Whether flatten() sees all of a T.
template <typename T>
constexpr bool kFlattens = PlainValue<T> || std::same_as<T, at::Tensor> || std::same_as<T, c10::IValue>;
template <typename T>
constexpr bool kFlattens<std::vector<T>> = kFlattens<T> && !std::same_as<T, bool>;
template <typename T, size_t Size>
constexpr bool kFlattens<std::array<T, Size>> = kFlattens<T>;
template <typename T>
constexpr bool kFlattens<std::optional<T>> = kFlattens<T>;
template <typename... T>
constexpr bool kFlattens<std::tuple<T...>> = (kFlattens<T> && ...);
template <typename A, typename B>
constexpr bool kFlattens<std::pair<A, B>> = kFlattens<A> && kFlattens<B>;
template <PlainValue Key, typename T>
constexpr bool kFlattens<std::map<Key, T>> = kFlattens<T>;
template <>
inline constexpr bool kFlattens<torch::data::Example<>> = true;

/// Visits the parts of a container, and returns their number.
template <typename T, typename Visit>
int64_t for_each_part(T& value, const Visit& visit) {
  int64_t count = 0;
  const auto visit_each = [&](auto&... parts) { ((visit(parts), ++count), ...); };
  if constexpr (requires { typename std::tuple_size<T>::type; }) {
    std::apply(visit_each, value);
  } else if constexpr (requires { value.has_value(); }) {
    if (value.has_value()) visit_each(*value);
  } else if constexpr (requires { value.target; }) {
    visit_each(value.data, value.target);
  } else {
    for (auto& part : value) visit_each(part);
  }
  return count;
}

template <typename T>
void flatten(Flat& flat, const T& value) {
  if constexpr (std::same_as<T, at::Tensor>) {
    flat.tensors.push_back(value);
  } else if constexpr (std::same_as<T, std::string>) {
    flat.add_text(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    flat.add_real(static_cast<double>(value));
  } else if constexpr (PlainValue<T>) {
    flat.add_integer(static_cast<int64_t>(value));
  } else {
    const size_t size_position = flat.key.size();
    flat.add_integer(0);
    const int64_t size = for_each_part(value, [&](const auto& part) { flatten(flat, part); });
    flat.key[size_position] = size;
  }
}

/// Replaces the tensors, in the order in which flatten() lists them.
template <typename T>
void replace_tensors(T& value, NextTensor next) {
  if constexpr (std::same_as<T, at::Tensor>) {
    value = next();
  } else if constexpr (!PlainValue<std::remove_const_t<T>>) {
    for_each_part(value, [&](auto& part) { replace_tensors(part, next); });
  }
}

}  // namespace braze::internal
