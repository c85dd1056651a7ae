#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/library/c_types.h"

// What a compiled library takes, gives and keeps, and how that maps to the arguments of its program.
namespace braze::runtime {

/// The version of the C interface and of the summary. Every later release must load every earlier one.
inline constexpr int kFormat = 1;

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
  int64_t item_bytes() const { return TensorType{.dtype = dtype}.bytes(); }
  /// Such as "f32[2,3]".
  std::string text() const {
    const bool is_known = dtype >= 0 && dtype < std::ssize(kTypeNames);
    std::string result = is_known ? std::string(kTypeNames[dtype]) : "unknown";
    for (size_t dim = 0; dim < shape.size(); ++dim)
      result += (dim == 0 ? "[" : ",") + std::to_string(shape[dim]);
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

struct Interface {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<StateTensor> state;
  std::vector<Block> blocks;
  std::vector<Source> arguments;
  /// Each call step is a check of some values. This is its error.
  std::vector<std::string> checks;
};

}  // namespace braze::runtime
