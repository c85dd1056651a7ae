#pragma once

#include "runtime/library/interface.h"
#include "runtime/transfer.h"

// How the compiler hands a program to the runtime that it links into a library. Both come from one build, so
// this needs no version and no checks.
namespace braze::runtime {

/// The data that generated code defines as `braze_image`.
struct Image {
  const uint8_t* contents;
  const KernelFunction* kernels;
  const std::byte* const* blocks;
};

/// The programs follow these, in the form that their engine takes.
struct Contents {
  std::vector<std::string> features;  ///< Of the processor.
  Interface interface;
};

// clang-format off
inline auto fields(TensorType& x) { return std::tie(x.name, x.dtype, x.shape); }
inline auto fields(Block& x) { return std::tie(x.bytes, x.is_written); }
inline auto fields(StateTensor& x) { return std::tie(x.type, x.block, x.offset, x.strides, x.is_listed); }
inline auto fields(Source& x) { return std::tie(x.kind, x.number, x.offset); }
inline auto fields(Formula& x) { return std::tie(x.kind, x.first, x.second); }
inline auto fields(DynamicSize& x) { return std::tie(x.name, x.lowest, x.highest); }
inline auto fields(DynamicDim& x) { return std::tie(x.input, x.dim, x.size, x.scale, x.offset); }
inline auto fields(Variant& x) { return std::tie(x.first_argument, x.first_check, x.formulas, x.conditions, x.outputs); }
inline auto fields(Interface& x) {
  return std::tie(x.inputs, x.outputs, x.state, x.blocks, x.arguments, x.checks, x.sizes, x.dims, x.variants);
}
inline auto fields(BandKernel& x) { return std::tie(x.kernel, x.tasks, x.shifts); }
inline auto fields(Step& x) {
  return std::tie(x.kernel, x.tasks, x.parallel, x.call, x.operands, x.starts, x.conditional, x.band_loops, x.band,
                  x.free_steps);
}
inline auto fields(Program& x) {
  return std::tie(x.argument_count, x.temporary_offsets, x.arena_bytes, x.bytes_per_thread, x.steps,
                  x.prepared_offsets, x.prepared_bytes, x.preparation, x.formulas);
}
inline auto fields(Contents& x) { return std::tie(x.features, x.interface); }
// clang-format on

/// Numbers are in unsigned LEB128. Kernel 0 of the table is null.
struct ImageReader {
  void operator()(int64_t& number) {
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      bits |= static_cast<uint64_t>(*next & 0x7F) << shift;
      if (*next++ < 0x80) break;
    }
    number = static_cast<int64_t>(bits);
  }
  void operator()(KernelFunction& kernel) {
    int64_t number = 0;
    (*this)(number);
    kernel = kernels[number];
  }

  const uint8_t* next;
  const KernelFunction* kernels;
};

}  // namespace braze::runtime
