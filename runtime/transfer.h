#pragma once

#include <cstdint>
#include <iterator>
#include <tuple>
#include <type_traits>

#include "runtime/program.h"

// A struct takes part through a function `fields` that ties its members.
namespace braze::runtime {

/// Writes or reads a value, as `codec` does with each int64_t and each kernel.
template <typename Codec, typename T>
void transfer(Codec& codec, T& value) {
  if constexpr (std::is_same_v<T, KernelFunction>) {
    codec(value);
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    auto number = static_cast<int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    codec(number);
    value = static_cast<T>(number);
  } else if constexpr (requires { value.resize(0); }) {
    int64_t size = std::ssize(value);
    codec(size);
    value.resize(size);
    for (auto& item : value) transfer(codec, item);
  } else {
    std::apply([&](auto&... parts) { (transfer(codec, parts), ...); }, fields(value));
  }
}

}  // namespace braze::runtime
