#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

struct Outcome {
  Tensors values;  ///< The results, then the arguments.
  std::optional<std::string> error;
};

Outcome observe(const Function& function, const Inputs& inputs, int call) {
  torch::manual_seed(call);
  const Tensors arguments = inputs(call);
  Outcome outcome;
  try {
    outcome.values = function(arguments);
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  outcome.values.insert(outcome.values.end(), arguments.begin(), arguments.end());
  return outcome;
}

/// For each tensor, the first one that has its storage.
std::vector<int64_t> sharing(const Tensors& tensors) {
  std::vector<int64_t> firsts;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.numel() == 0 || !tensor.has_storage()) continue;
    const auto shares = [&](const Tensor& other) {
      return other.defined() && other.has_storage() && other.is_alias_of(tensor);
    };
    firsts.push_back(std::ranges::find_if(tensors, shares) - tensors.begin());
  }
  return firsts;
}

}  // namespace

testing::AssertionResult matches(const Tensor& got, const Tensor& want) {
  if (!got.defined() || !want.defined()) {
    return testing::AssertionResult(got.defined() == want.defined()) << "only one is defined";
  }
  if (got.dtype() != want.dtype() || got.sizes() != want.sizes() ||
      got.requires_grad() != want.requires_grad() || (want.numel() > 0 && got.strides() != want.strides())) {
    return testing::AssertionFailure()
           << got.dtype() << got.sizes() << got.strides() << " for " << want.dtype() << want.sizes()
           << want.strides() << ", or requires_grad differs";
  }
  if (want.numel() == 0 || got.equal(want)) return testing::AssertionSuccess();
  if (!want.is_floating_point() && !want.is_complex())
    return testing::AssertionFailure() << got.ne(want).sum().item() << " values differ";
  // A sum's rounding error goes with the size of its terms, for which the typical result stands in.
  const double tolerance = want.dtype() == torch::kDouble ? 1e-11 : 2e-5;
  const double typical = std::max(1.0, want.detach().abs().nan_to_num(0, 0, 0).median().item<double>());
  const Tensor close =
      torch::isclose(got, want, tolerance, tolerance * typical, /*equal_nan=*/true).flatten();
  if (close.all().item<bool>()) return testing::AssertionSuccess();
  const auto first = close.logical_not().nonzero()[0].item<int64_t>();
  return testing::AssertionFailure() << close.logical_not().sum().item() << " of " << want.sizes()
                                     << " differ; at " << first << ": " << got.flatten()[first].item()
                                     << " for " << want.flatten()[first].item();
}

Stats lockstep_with_state(const std::function<Function()>& make, const Inputs& inputs, int calls) {
  torch::manual_seed(0);
  const Function eager = make();
  torch::manual_seed(0);
  const auto compiled = compile(make());
  for (int call = 0; call < calls; ++call) {
    SCOPED_TRACE(testing::Message() << "call " << call);
    const Outcome want = observe(eager, inputs, call);
    const Outcome got = observe(std::cref(compiled), inputs, call);
    if (got.error.has_value() != want.error.has_value() || got.values.size() != want.values.size()) {
      ADD_FAILURE() << "compiled: " << got.error.value_or("no error")
                    << "\neager: " << want.error.value_or("no error");
      break;
    }
    bool same = true;
    for (size_t i = 0; i < want.values.size(); ++i) {
      const testing::AssertionResult result = matches(got.values[i], want.values[i]);
      EXPECT_TRUE(result) << "value " << i;
      same = same && result;
    }
    EXPECT_EQ(sharing(got.values), sharing(want.values));
    if (!same) return compiled.stats();
  }
  EXPECT_GT(compiled.stats().compiled_calls, 0) << compiled.explain();
  return compiled.stats();
}

testing::AssertionResult is_fully_compiled(const Stats& stats) {
  return testing::AssertionResult(stats.compiled_calls > 0 && stats.graph_breaks == 0 &&
                                  stats.fallback_ops.empty())
         << stats.compiled_calls << " compiled calls, " << stats.graph_breaks << " graph breaks, fallbacks "
         << testing::PrintToString(stats.fallback_ops);
}

Inputs normal(std::vector<std::vector<int64_t>> shapes, torch::Dtype dtype) {
  return [shapes = std::move(shapes), dtype](int) {
    Tensors tensors;
    for (const std::vector<int64_t>& shape : shapes) tensors.push_back(torch::randn(shape, dtype));
    return tensors;
  };
}

Function with_gradients(const Function& function) {
  return [function](const Tensors& arguments) {
    Tensors leaves;
    for (const Tensor& argument : arguments)
      leaves.push_back(argument.detach().requires_grad_(argument.is_floating_point()));
    Tensors results = function(leaves);
    // Made without an op, so that it counts as no fallback.
    const Tensor upstream = torch::empty(results.front().sizes(), results.front().dtype());
    {
      const c10::impl::ForceDispatchKeyGuard unrecorded(c10::default_included_set, c10::default_excluded_set);
      upstream.normal_();
    }
    results.front().backward(upstream);
    for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
}

}  // namespace braze::test
