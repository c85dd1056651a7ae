#include "codegen/library/coverage.h"

#include "codegen/formulas.h"
#include "runtime/library/choice.h"

namespace braze::codegen {

void write_formulas(const SymbolicGraph& graph, runtime::Variant& variant) {
  FormulaWriter writer;
  for (const ir::Size condition : graph.conditions) {
    const int64_t place = writer.place_of(condition);
    if (std::ranges::count(variant.conditions, place) == 0) variant.conditions.push_back(place);
  }
  for (const ir::Shape& shape : graph.outputs) {
    ir::Dims& places = variant.outputs.emplace_back();
    for (const ir::Size size : shape) places.push_back(writer.place_of(size));
  }
  variant.formulas = writer.formulas();
}

void require_coverage(const runtime::Interface& interface, ir::Ints hints) {
  constexpr int64_t kTriedInFull = 1024;
  ir::Dims lowest;
  ir::Dims highest;
  for (const runtime::DynamicSize& size : interface.sizes) {
    highest.push_back(size.highest == runtime::DynamicSize::kLargest ? 2 * hints[lowest.size()]
                                                                     : size.highest);
    lowest.push_back(size.lowest);
  }
  for (const ir::Dims& others : {ir::Dims(hints.begin(), hints.end()), lowest, highest}) {
    for (size_t swept = 0; swept < others.size(); ++swept) {
      ir::Dims symbols = others;
      for (int64_t& value = symbols[swept] = lowest[swept]; value <= highest[swept];
           value += 1 + (value / kTriedInFull)) {
        if (runtime::find_variant(interface, symbols)) continue;
        throw std::runtime_error(
            "Braze has no code for " + runtime::describe_sizes(interface, symbols) +
            ", where a size inside the model is 1, or attention is too large. Narrow that range.");
      }
    }
  }
}

}  // namespace braze::codegen
