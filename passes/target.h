#pragma once

#include <cstdint>

namespace braze::passes {

/// Of each temporary, in bytes.
inline constexpr int64_t kBufferAlignment = 64;

/// What the compiler needs to know of a processor. The defaults describe AVX2.
struct Target {
  int64_t vector_bytes = 32;
  int64_t vector_registers = 16;
  int64_t threads = 1;
  /// There, arithmetic costs little beside memory.
  bool is_gpu = false;
  // The instructions that it has for narrow terms, at its full width; see Braze_Terms.
  bool has_i16_pairs = false;
  bool has_bf16_pairs = false;
  bool has_byte_quads = false;

  /// Whether so many equal tasks keep the threads busy: each gets the same number and at least `even_share`,
  /// or else so many that one more matters little.
  bool is_balanced(int64_t tasks, int64_t even_share = 1) const {
    return tasks >= threads * (tasks % threads == 0 ? even_share : kUnevenShare);
  }
  static constexpr int64_t kUnevenShare = 4;
};

}  // namespace braze::passes
