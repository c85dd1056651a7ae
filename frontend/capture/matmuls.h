#pragma once

#include "frontend/record/record.h"

// What a record's products of two matrices tell of it. Sizes count at the symbols of the thread's scope.
namespace braze::internal {

struct Matmul {
  const TensorRef& rows;
  const TensorRef& weight;
};
std::vector<Matmul> matmuls_of(const Record& record);

/// Whether it multiplies one token of each sequence by more weights than any cache holds.
bool is_decoding_step(const Record& record);

/// A low guess at the time that LibTorch takes for it.
double least_seconds(const Record& record, int threads);

}  // namespace braze::internal
