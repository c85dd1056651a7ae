#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/formula.h"
#include "runtime/library/c_types.h"

// What a compiled library takes, gives and keeps, and how that maps to the arguments of its program.
namespace braze::runtime {

/// The newest version of the C interface and of the summary. Every later release must load every earlier one.
inline constexpr int kFormat = 2;

/// In a shape, a dim that each call chooses.
inline constexpr int64_t kDynamic = -1;

/// By the number of the type in the C interface.
inline constexpr std::array<std::string_view, 10> kTypeNames = {"bool", "u8",   "i8",  "i16", "i32",
                                                                "i64",  "bf16", "f16", "f32", "f64"};

struct TensorType {
  std::string name;
  int32_t dtype = 0;
  std::vector<int64_t> shape;

  braze_tensor describe() const {
    return {name.c_str(), dtype, static_cast<int32_t>(shape.size()), shape.data(), nullptr};
  }
  int64_t bytes() const {
    const braze_tensor tensor = describe();
    return static_cast<int64_t>(braze_bytes(&tensor));
  }
  bool is_dynamic() const { return std::ranges::count(shape, kDynamic) > 0; }
  int64_t item_bytes() const { return TensorType{.dtype = dtype}.bytes(); }
  /// Such as "f32[2,3]".
  std::string text() const {
    const bool is_known = dtype >= 0 && dtype < std::ssize(kTypeNames);
    std::string result = is_known ? std::string(kTypeNames[dtype]) : "unknown";
    for (size_t dim = 0; dim < shape.size(); ++dim)
      result += (dim == 0 ? "[" : ",") + (shape[dim] == kDynamic ? "?" : std::to_string(shape[dim]));
    return result + (shape.empty() ? "[]" : "]");
  }
};

/// Memory that the library keeps. Tied weights are several tensors on one block.
struct Block {
  int64_t bytes = 0;
  bool is_written = false;  ///< By the program.
};

struct StateTensor {
  TensorType type;
  int64_t block = 0;
  int64_t offset = 0;            ///< In bytes.
  std::vector<int64_t> strides;  ///< In elements.
  /// False for a non-persistent buffer, which is read and written by its name all the same.
  bool is_listed = true;
};

/// Where an argument of the program lies.
struct Source {
  enum class Kind : uint8_t { Input, Output, Block };

  Kind kind = Kind::Input;
  int64_t number = 0;
  int64_t offset = 0;  ///< In bytes.
};

/// A symbol of the library's programs.
struct DynamicSize {
  static constexpr int64_t kLargest = 1 << 24;

  std::string name;
  int64_t lowest = 1;
  int64_t highest = kLargest;
};

/// A dim of an input that is `scale` times a size, plus `offset`.
struct DynamicDim {
  int64_t input = 0;
  int64_t dim = 0;
  int64_t size = 0;
  int64_t scale = 1;
  int64_t offset = 0;
};

/// One of the programs of a library with dynamic sizes. A size of 1 needs its own.
struct Variant {
  /// Where its arguments and its checks start among those of the interface.
  int64_t first_argument = 0;
  int64_t first_check = 0;
  std::vector<Formula> formulas;
  /// The places of the formulas that must not be negative, and of those for each output's dims.
  std::vector<int64_t> conditions;
  std::vector<std::vector<int64_t>> outputs;
};

struct Interface {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<StateTensor> state;
  std::vector<Block> blocks;
  std::vector<Source> arguments;
  /// Each call step is a check of some values. This is its error.
  std::vector<std::string> checks;
  // These are empty if all shapes are fixed.
  std::vector<DynamicSize> sizes;
  std::vector<DynamicDim> dims;
  std::vector<Variant> variants;

  /// Fixed shapes keep the first, so that their callers need not change.
  int format() const { return sizes.empty() ? 1 : kFormat; }
};

}  // namespace braze::runtime
