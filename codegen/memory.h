#pragma once

#include "codegen/emitter.h"
#include "ir/access.h"

namespace braze::codegen {

/// A vector holds `width` neighbours along `dim`; the first `active` of them exist, or the first `count`.
struct Lanes {
  int64_t dim = -1;
  int64_t width = 1;
  int64_t active = 1;
  Value count;
};

/// A typed pointer.
struct Pointer {
  Value address;
  mlir::Type element;

  Pointer plus(Emitter& emit, Value elements) const;
  Pointer plus(Emitter& emit, ir::Size elements) const { return plus(emit, emit.index(elements)); }
};

/// Aligned memory on the stack of the current function.
Pointer emit_scratch(Emitter& emit, mlir::Type element, int64_t size);

/// Null if all lanes are active.
Value emit_mask(Emitter& emit, const Lanes& lanes);
/// Null if there are no guards.
Value emit_guards(Emitter& emit, std::span<const ir::Guard> guards, const Position& position);

Value load_scalar(Emitter& emit, const Pointer& pointer);
/// Consecutive elements. Lanes that a mask turns off give `fill`, or zero, and touch no memory.
Value load_vector(Emitter& emit, const Pointer& pointer, int64_t width, Value mask = {}, Value fill = {});
void store_vector(Emitter& emit, const Pointer& pointer, Value vector, Value mask = {});

/// Stores the first lanes in pieces of whole vectors: some processors take twenty cycles for a masked store.
void store_first_lanes(Emitter& emit, const Pointer& pointer, Value vector, int64_t count);

/// As LLVM numbers them.
enum class CacheLevel : uint8_t { Second = 2, First = 3 };
/// Asks for the cache lines of `count` consecutive elements. The address need not be valid.
void prefetch(Emitter& emit, const Pointer& pointer, int64_t count, CacheLevel level = CacheLevel::First);

/// Any access, by the cheapest instruction that fits its stride along the lanes.
Value load(Emitter& emit, const Pointer& buffer, const ir::Access& access, const Position& position,
           const Lanes& lanes);
void store(Emitter& emit, const Pointer& buffer, const ir::Index& address, const Position& position,
           const Lanes& lanes, Value vector);

}  // namespace braze::codegen
