#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "ir/index.h"

namespace mlir {
class ModuleOp;
}

// Builds a graph in the braze dialect. This header hides MLIR, which keeps the frontend quick to compile.
// Operations throw std::invalid_argument on operands that they cannot combine.
namespace braze::ir {

/// Only buffers hold the types of 8 and 16 bits. A value that is asked to be one is an I32 or an F32 that has
/// been wrapped or rounded to it.
enum class Element : uint8_t { Bool, U8, I8, I16, I32, I64, BF16, F16, F32, F64 };

constexpr bool is_float(Element element) { return element >= Element::BF16; }
constexpr bool is_half(Element element) { return element == Element::BF16 || element == Element::F16; }
/// The type of the values that stand for `element`.
constexpr Element computed_as(Element element) {
  if (element >= Element::U8 && element <= Element::I16) return Element::I32;
  return is_half(element) ? Element::F32 : element;
}

/// The callee of fused attention, whose kernels the host has from a library. It cannot fail.
inline constexpr std::string_view kAttentionCallee = "attention";

class Graph;

/// A tensor value of a graph.
class Value {
 public:
  Value() = default;
  Value(Graph* graph, void* handle) : graph_(graph), handle_(handle) {}

  explicit operator bool() const { return handle_ != nullptr; }
  Graph& graph() const { return *graph_; }
  void* handle() const { return handle_; }
  Shape shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  Element element() const;

 private:
  Graph* graph_ = nullptr;
  void* handle_ = nullptr;
};

struct Buffer {
  void* handle = nullptr;
  std::optional<Element> element;
};

/// Owns an MLIR context and a module with one function, whose arguments are buffers.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// A buffer holds `element`s or, without one, opaque items of `item_bytes` that only calls can use.
  struct BufferType {
    std::optional<Element> element;
    int64_t item_bytes = 0;
    Size size;
  };
  /// The contents of a `scratch` argument are not needed after the program. A `steady` one is only read, and
  /// seldom changes between calls.
  Buffer argument(const BufferType& type, bool scratch, bool steady = false);
  Buffer temporary(const BufferType& type);

  /// Names the source of the ops that follow, for dumps. See origin_number() for the number.
  void set_origin(std::string_view name, std::optional<unsigned> number = std::nullopt);
  /// The value may not be gathered from after a later write to its buffer.
  Value read(Buffer buffer, Sizes shape, const Linear& placement);
  void write(Value value, Buffer buffer, const Linear& placement);
  /// Marks what the last write has stored, so that it can be found in the program. See ir/marks.h.
  void mark_last_write(int64_t name);
  void call(std::string_view callee, int64_t id, std::span<const Buffer> buffers, Ints written);

  Value constant(Element element, double value, Sizes shape = {});
  Value integer(Element element, int64_t value, Sizes shape = {});
  /// The size as a number.
  Value number(Element element, Size size);
  Value iota(Element element, Sizes shape, const Index& index);

  mlir::ModuleOp module() const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// Elementwise functions. Operands broadcast; a plain number takes the type of the other operands.

class Operand {
 public:
  Operand(Value value) : value_(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  // NOLINTNEXTLINE(google-explicit-constructor)
  Operand(Size size) : number_(static_cast<double>(size.current())), size_(size) {}

  const Value& value() const { return value_; }
  Size size() const { return size_; }
  double number() const { return number_; }

 private:
  Value value_;
  double number_ = 0;
  Size size_;
};

/// `kind` is the name of a braze.map kind.
Value map(std::string_view kind, std::initializer_list<Operand> operands);
Value cast(Value value, Element element);

inline Value operator+(Operand a, Operand b) { return map("add", {a, b}); }
inline Value operator-(Operand a, Operand b) { return map("sub", {a, b}); }
inline Value operator*(Operand a, Operand b) { return map("mul", {a, b}); }
inline Value operator/(Operand a, Operand b) { return map("div", {a, b}); }
inline Value operator-(Value a) { return map("neg", {a}); }
inline Value operator&(Operand a, Operand b) { return map("and", {a, b}); }
inline Value operator|(Operand a, Operand b) { return map("or", {a, b}); }
inline Value operator~(Value a) { return map("xor", {a, -1}); }
inline Value operator<(Operand a, Operand b) { return map("lt", {a, b}); }
inline Value operator<=(Operand a, Operand b) { return map("le", {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value equal(Operand a, Operand b) { return map("eq", {a, b}); }
inline Value unequal(Operand a, Operand b) { return map("ne", {a, b}); }
inline Value is_nan(Value a) { return unequal(a, a); }
inline Value maximum(Operand a, Operand b) { return map("max", {a, b}); }
inline Value minimum(Operand a, Operand b) { return map("min", {a, b}); }
inline Value where(Value condition, Operand a, Operand b) { return map("select", {condition, a, b}); }
inline Value fma(Operand a, Operand b, Operand c) { return map("fma", {a, b, c}); }
inline Value abs(Value a) { return map("abs", {a}); }
inline Value sqrt(Value a) { return map("sqrt", {a}); }
inline Value exp(Value a) { return map("exp", {a}); }
inline Value log(Value a) { return map("log", {a}); }
Value log1p(Value a);
inline Value tanh(Value a) { return map("tanh", {a}); }
inline Value erf(Value a) { return map("erf", {a}); }

// Views

Value view(Value source, Sizes shape, const IndexMap& map);
/// Gives `fill` outside the source, and between its elements if it is dilated.
Value padded_view(Value source, Sizes shape, const IndexMap& map, double fill, Ints dilation = {});
/// Aligns the trailing dims, as PyTorch does.
Value broadcast(Value source, Sizes shape);
/// Undoes the change of shape of a reduction of `shape` over `axes`.
Value spread(Value source, Sizes shape, Ints axes);
/// Adds or drops dims of one element.
Value with_unit_dims(Value source, Sizes shape);

/// Keeps the row-major order of the elements.
Value reshape(Value source, Sizes shape);

// Reductions drop their axes, which must be in increasing order.

Value sum(Value input, Ints axes);
Value max(Value input, Ints axes);
Value min(Value input, Ints axes);
Value prod(Value input, Ints axes);

Value running_sum(Value input, int64_t axis);
Value running_product(Value input, int64_t axis);

/// For each position of `loops`, an element of some tensor.
struct Indexing {
  Shape loops;
  /// Its coordinates; those of indexed dims are zero.
  IndexMap coordinates;
  /// Integers for the indexed dims, which broadcast together. One that is out of range is clamped.
  std::vector<std::pair<int64_t, Value>> indices;
  /// The position in the broadcast indices.
  IndexMap index_position;
};
Value gather(Value source, const Indexing& indexing);
/// `target` with `updates`, which broadcast to the loops, stored or added. Of two stores, the later wins.
Value scatter(Value target, Value updates, const Indexing& indexing, bool adds);

/// The same in the buffer that `target` has just been read from, which must hold values of its own type if it
/// `adds`. Only the function that it returns changes that.
std::function<void()> scatter_in_place(Value target, Value updates, const Indexing& indexing, bool adds);

enum class ConvolutionResult : uint8_t { InputGradient, WeightGradient, Output };

/// See braze.contract.
struct Contraction {
  int64_t result_rank = 0;
  int64_t rhs_channel = 0;
  int64_t lhs_channel = 0;
  std::optional<int64_t> batch;
  Dims convolution;       ///< See kConvolutionAttribute.
  bool is_exact = false;  ///< See kExactAttribute.
};
Value contract(Value lhs, Value rhs, const Contraction& dims);

/// See braze.attention.
struct AttentionInputs {
  std::vector<Value> tensors;
  Value mask;
  double scale = 1;
  bool is_causal = false;
};
std::vector<Value> attention(const AttentionInputs& inputs, std::span<const Value> plain);

/// In the features of one position. A kernel keeps blocks of those on its stack.
constexpr int64_t most_attention_bytes(bool is_backward) { return is_backward ? 1024 : 2048; }

}  // namespace braze::ir
