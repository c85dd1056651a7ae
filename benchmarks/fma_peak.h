#pragma once

namespace braze::benchmarks {

/// The rate, in float32 GFLOP/s, at which LibTorch's threads do multiply-adds on registers for a few
/// milliseconds.
double measure_fma_peak();

}  // namespace braze::benchmarks
