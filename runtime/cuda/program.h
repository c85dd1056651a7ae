#pragma once

#include <string>
#include <vector>

#include "runtime/formula.h"
#include "runtime/transfer.h"

// A compiled graph for a GPU. This header needs no CUDA toolkit.
namespace braze::runtime::cuda {

inline constexpr int kBlockThreads = 256;
/// In bytes. No address needs to be more aligned, but for those of workspaces.
inline constexpr int64_t kWidestAccess = 16;
inline constexpr int64_t kRegionAlignment = 256;
/// Of the int32s by which a launch's blocks tell which of them is last. They are zero between launches.
inline constexpr int64_t kCounterBytes = 64 << 10;

enum class Real : uint8_t { Half, BFloat, Float, Double };

/// Counts elements. Either of the first two strides is 1.
struct Matrix {
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t batch_stride = 0;
  int64_t offset = 0;
};

/// result[m, n] = lhs[m, k] * rhs[k, n] + bias[n], with operands in that order and the result third. The
/// result is row-major.
struct Matmul {
  Real type = Real::Float;
  int64_t batches = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix lhs;
  Matrix rhs;
  Matrix result;
  int64_t bias_offset = -1;        ///< Negative without a bias.
  Real result_type = Real::Float;  ///< That of the bias too.
  bool is_exact = false;           ///< Never TF32.
};

/// Computes one of its three tensors, which have no gaps, from the other two. The operands are in their order
/// here.
struct Convolution {
  enum class Result : uint8_t { Input, Weight, Output };

  Result result = Result::Output;
  Real type = Real::Float;
  bool channels_last = false;
  int64_t groups = 1;
  std::vector<int64_t> input;
  std::vector<int64_t> weight;
  std::vector<int64_t> output;
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  std::vector<int64_t> dilation;
};

struct Operand {
  int64_t argument = -1;  ///< Negative for the arena.
  int64_t offset = 0;     ///< In bytes.
  int64_t alignment = kWidestAccess;
  int64_t bytes = 0;
  bool is_written = false;
};

struct Launch {
  std::string kernel;
  int64_t blocks = 0;
};

struct Step {
  /// The host performs the last two. What it puts on the stream for attention may be captured.
  enum class Kind : uint8_t { Kernels, Check, Matmul, Convolution, Attention, Call };

  Kind kind = Kind::Kernels;
  /// Each list of launches does the whole step. Only tuning takes another than the first.
  std::vector<std::vector<Launch>> ways;
  std::vector<int64_t> settings;  ///< The encoded Matmul or Convolution, or the host's name for the call.
  std::vector<Operand> operands;
  bool runs_beside = false;  ///< In a graph's second branch.

  bool calls_library() const { return kind == Kind::Matmul || kind == Kind::Convolution; }
  bool calls_host() const { return kind >= Kind::Attention; }
};

/// PyTorch's switches.
struct Precision {
  bool tf32_matmuls = false;
  bool tf32_convolutions = false;
  bool deterministic = false;
};

/// The last buffer of a library's program. Once a check has failed, no further kernel runs.
struct Status {
  int32_t is_fine = 1;
  int32_t last_check = 0;
};

/// After the graph's own arguments, it takes the counters, and the symbols if it has formulas.
struct Program {
  std::string ptx;
  int64_t architecture = 0;  ///< 80 for sm_80.
  Precision precision;
  bool launches_graph = false;
  bool tunes = false;
  int64_t arena_bytes = 0;
  std::vector<Step> steps;
  /// What it makes of steady arguments stays in the arena.
  std::vector<Step> preparation;
  /// If there are any, each size, offset, count of blocks and library's setting is the place of its formula.
  std::vector<Formula> formulas;
};

// clang-format off
inline auto fields(Matrix& x) { return std::tie(x.row_stride, x.column_stride, x.batch_stride, x.offset); }
inline auto fields(Matmul& x) { return std::tie(x.type, x.batches, x.m, x.n, x.k, x.lhs, x.rhs, x.result, x.bias_offset, x.result_type, x.is_exact); }
inline auto fields(Convolution& x) {
  return std::tie(x.result, x.type, x.channels_last, x.groups, x.input, x.weight, x.output, x.stride, x.padding, x.dilation);
}
inline auto fields(Operand& x) { return std::tie(x.argument, x.offset, x.alignment, x.bytes, x.is_written); }
inline auto fields(Launch& x) { return std::tie(x.kernel, x.blocks); }
inline auto fields(Step& x) { return std::tie(x.kind, x.ways, x.settings, x.operands, x.runs_beside); }
inline auto fields(Precision& x) { return std::tie(x.tf32_matmuls, x.tf32_convolutions, x.deterministic); }
inline auto fields(Program& x) {
  return std::tie(x.ptx, x.architecture, x.precision, x.launches_graph, x.tunes, x.arena_bytes, x.steps, x.preparation);
}
// clang-format on

template <typename Settings>
std::vector<int64_t> encode(Settings settings) {
  std::vector<int64_t> numbers;
  auto append = [&](int64_t number) { numbers.push_back(number); };
  transfer(append, settings);
  return numbers;
}

template <typename Settings>
Settings decode(const std::vector<int64_t>& numbers) {
  Settings settings;
  auto take = [&, next = size_t{0}](int64_t& number) mutable { number = numbers.at(next++); };
  transfer(take, settings);
  return settings;
}

}  // namespace braze::runtime::cuda
