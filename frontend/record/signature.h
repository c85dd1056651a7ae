#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace braze::internal {

inline size_t hash_of(std::span<const int64_t> words) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size_bytes()});
}

/// Everything about a call of an op that decides what it does. Calls with one form differ only in numbers
/// that follow from the shapes of the function's inputs.
struct Signature {
  /// The op, its switches, its slots, types and ranks, and the arguments that are no sizes.
  std::vector<int64_t> form;
  /// The sizes, strides and offsets of its tensors, and the arguments that its schema declares as sizes.
  std::vector<int64_t> sizes;

  void clear() {
    form.clear();
    sizes.clear();
  }
  bool operator==(const Signature&) const = default;

  struct Hash {
    size_t operator()(const Signature& signature) const {
      return (31 * hash_of(signature.form)) + hash_of(signature.sizes);
    }
  };
};

}  // namespace braze::internal
