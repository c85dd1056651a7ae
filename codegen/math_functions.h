#pragma once

#include "codegen/emitter.h"

// Branch-free float32 functions, within 3 units in the last place, denormals and special values included.
namespace braze::codegen {

Value exp_float32(Emitter& emit, Value input);
/// Quicker: it gives zero where the result would be denormal, and stops growing before infinity.
Value softmax_exp_float32(Emitter& emit, Value input);
Value log_float32(Emitter& emit, Value input);
Value tanh_float32(Emitter& emit, Value input);
Value erf_float32(Emitter& emit, Value input);

}  // namespace braze::codegen
