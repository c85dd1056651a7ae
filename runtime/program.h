#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/formula.h"

namespace braze::runtime {

/// Runs tasks [begin, end) of a kernel. Tasks are independent of each other.
using KernelFunction = void (*)(void* const* operands, int64_t begin, int64_t end, const int64_t* symbols);

/// One kernel of a band, which runs whole for each block.
struct BandKernel {
  KernelFunction kernel = nullptr;
  int64_t tasks = 0;
  /// For each of its operands: the bytes that it moves by with each loop of the band, and with each thread.
  std::vector<int64_t> shifts;
};

/// One launch of a kernel or a band, or one call back into the host.
struct Step {
  KernelFunction kernel = nullptr;  ///< Null for a band or a call.
  int64_t tasks = 0;
  int64_t parallel = 0;           ///< Above zero if the work repays sharing it among threads.
  int64_t call = -1;              ///< The host's name for the call.
  std::vector<int32_t> operands;  ///< Buffer numbers: the arguments come first, then the temporaries.
  std::vector<int64_t> starts;    ///< For each operand, in bytes; empty if all are zero.
  bool conditional =
      false;  ///< Whether the kernel is skipped while its first operand holds an int32 of zero.
  /// The tasks of a band are the positions in its loops. Its kernels take the operands in turn.
  std::vector<int64_t> band_loops;
  std::vector<BandKernel> band;
  /// So many of the steps right before it may still be running when it starts.
  int64_t free_steps = 0;

  bool is_parallel() const { return parallel > 0; }
  bool is_call() const { return kernel == nullptr && band.empty(); }
};

/// Everything needed to run a compiled graph on raw pointers.
struct Program {
  int32_t argument_count = 0;
  std::vector<int64_t> temporary_offsets;  ///< In bytes from the start of the arena.
  int64_t arena_bytes = 0;
  int64_t bytes_per_thread = 0;  ///< These follow the arena, once for each thread.
  std::vector<Step> steps;
  /// The last arguments are no tensors of the caller, but hold what `preparation` makes of steady ones.
  std::vector<int64_t> prepared_offsets;
  int64_t prepared_bytes = 0;
  std::vector<Step> preparation;
  std::vector<std::shared_ptr<const void>> code;  ///< Keeps the kernels loaded.
  /// If there are any, each count, offset and size of the steps and the arena is the place of its formula.
  /// See sizes.h.
  std::vector<Formula> formulas;
  std::vector<int64_t> symbols;  ///< What the kernels get.

  int64_t arena_size(int threads) const { return arena_bytes + (threads * bytes_per_thread); }
};

}  // namespace braze::runtime
