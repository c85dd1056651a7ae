#ifndef BRAZE_C_TYPES
#define BRAZE_C_TYPES

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

/* A bool takes one byte, which is 0 or 1. */
enum {
  BRAZE_BOOL,
  BRAZE_U8,
  BRAZE_I8,
  BRAZE_I16,
  BRAZE_I32,
  BRAZE_I64,
  BRAZE_BF16,
  BRAZE_F16,
  BRAZE_F32,
  BRAZE_F64
};

/* A row-major array without gaps. */
typedef struct braze_tensor {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
} braze_tensor;

/* One copy of a library's state, with its threads and its scratch memory. */
typedef struct braze_model braze_model;

static inline size_t braze_bytes(const braze_tensor* tensor) {
  static const size_t item_bytes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  size_t bytes = tensor->dtype >= BRAZE_BOOL && tensor->dtype <= BRAZE_F64 ? item_bytes[tensor->dtype] : 0;
  for (int32_t dim = 0; dim < tensor->rank; ++dim) bytes *= (size_t)tensor->shape[dim];
  return bytes;
}
/* NOLINTEND */

#endif
