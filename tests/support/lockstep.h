#pragma once

#include <braze/braze.h>
#include <gmock/gmock.h>
#include <torch/torch.h>

namespace braze::test {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;
/// Makes the arguments of the numbered call. The random seed is set before it.
using Inputs = std::function<Tensors(int call)>;

/// Enough for compiled code to be in place, and to run a few times.
inline constexpr int kCalls = 6;

/// Values within rounding, and the same NaNs, infinities, dtype, shape and strides.
testing::AssertionResult matches(const Tensor& got, const Tensor& want);

/// Calls one function eagerly and another compiled, call by call, and expects the same results, arguments,
/// sharing of storage and errors. `make` is called for each of the two, under one seed. Also expects that
/// compiled code ran.
Stats lockstep_with_state(const std::function<Function()>& make, const Inputs& inputs, int calls = kCalls);
inline Stats lockstep(const Function& function, const Inputs& inputs, int calls = kCalls) {
  return lockstep_with_state([&] { return function; }, inputs, calls);
}

/// No graph break and no fallback.
testing::AssertionResult is_fully_compiled(const Stats& stats);

/// Normally distributed tensors of these shapes.
Inputs normal(std::vector<std::vector<int64_t>> shapes, torch::Dtype dtype = torch::kFloat);

/// Appends the gradient of each floating input to the results, for a random gradient of the first result.
Function with_gradients(const Function& function);

/// Zero, unless --gtest_shuffle asks for other seeds.
inline unsigned test_seed() {
  return GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
}

template <typename Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  }
  return "no error";
}

}  // namespace braze::test
