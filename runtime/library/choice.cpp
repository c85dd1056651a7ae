#include "runtime/library/choice.h"

#include <stdexcept>

#include "runtime/sizes.h"

namespace braze::runtime {
namespace {

/// Fills in the dim, and its size unless an earlier dim has.
void read_dim(const Interface& interface, const DynamicDim& dim, const braze_tensor& given, Choice& choice) {
  TensorType& wanted = choice.inputs[dim.input];
  const DynamicSize& size = interface.sizes[dim.size];
  if (given.rank != std::ssize(wanted.shape) || given.shape == nullptr) {
    throw std::invalid_argument("input '" + wanted.name + "' has another rank than the library's " +
                                interface.inputs[dim.input].text() + ". Pass that.");
  }
  const int64_t value = wanted.shape[dim.dim] = given.shape[dim.dim];
  const auto fail = [&](const std::string& allowed) {
    throw std::invalid_argument("dim " + std::to_string(dim.dim) + " of input '" + wanted.name + "' is " +
                                std::to_string(value) + ", but " + allowed +
                                ". Pass that, or compile it again.");
  };
  const auto dim_for = [&](int64_t symbol) { return (dim.scale * symbol) + dim.offset; };
  int64_t& symbol = choice.symbols[dim.size];
  if (symbol != 0 && value != dim_for(symbol))
    fail("an earlier dim makes it " + std::to_string(dim_for(symbol)) + ", through '" + size.name + "'");
  if (value < dim_for(size.lowest) || value > dim_for(size.highest) ||
      (value - dim.offset) % dim.scale != 0) {
    fail("the library takes " + std::to_string(dim_for(size.lowest)) + " to " +
         std::to_string(dim_for(size.highest)) +
         (dim.scale > 1 ? " in steps of " + std::to_string(dim.scale) : ""));
  }
  symbol = (value - dim.offset) / dim.scale;
}

}  // namespace

std::optional<size_t> find_variant(const Interface& interface, std::span<const int64_t> symbols) {
  for (size_t number = 0; number < interface.variants.size(); ++number) {
    const Variant& variant = interface.variants[number];
    const std::vector<int64_t> values = evaluate(variant.formulas, symbols);
    if (std::ranges::all_of(variant.conditions, [&](int64_t place) { return values[place] >= 0; }))
      return number;
  }
  return std::nullopt;
}

std::string describe_sizes(const Interface& interface, std::span<const int64_t> symbols) {
  std::string text;
  for (size_t i = 0; i < symbols.size(); ++i)
    text += (i > 0 ? ", " : "") + interface.sizes[i].name + " = " + std::to_string(symbols[i]);
  return text;
}

Choice choose(const Interface& interface, std::span<const braze_tensor> inputs) {
  Choice choice{.symbols = std::vector<int64_t>(interface.sizes.size()),
                .inputs = interface.inputs,
                .outputs = interface.outputs};
  if (interface.sizes.empty()) return choice;
  for (const DynamicDim& dim : interface.dims) read_dim(interface, dim, inputs[dim.input], choice);
  const std::optional<size_t> number = find_variant(interface, choice.symbols);
  if (!number) {
    throw std::invalid_argument("the library has no code for " + describe_sizes(interface, choice.symbols) +
                                ". Compile it again, with ranges that have a stated end.");
  }
  const Variant& variant = interface.variants[choice.variant = *number];
  const std::vector<int64_t> values = evaluate(variant.formulas, choice.symbols);
  for (size_t output = 0; output < choice.outputs.size(); ++output) {
    std::ranges::transform(variant.outputs[output], choice.outputs[output].shape.begin(),
                           [&](int64_t place) { return values[place]; });
  }
  return choice;
}

}  // namespace braze::runtime
