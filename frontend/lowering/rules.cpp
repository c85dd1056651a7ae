#include "frontend/lowering/rules.h"

#include <sstream>
#include <unordered_map>

namespace braze::internal {
namespace {

std::unordered_map<std::string, const Rule*> index_rules() {
  std::unordered_map<std::string, const Rule*> by_name;
  for (const Rules table :
       {activation_rules(),    attention_rules(), convolution_rules(),   dropout_rules(),
        elementwise_rules(),   factory_rules(),   grid_sampling_rules(), indexing_rules(),
        loss_rules(),          math_rules(),      matmul_rules(),        movement_rules(),
        normalization_rules(), optimizer_rules(), pooling_rules(),       quantized_rules(),
        random_rules(),        recurrent_rules(), reduction_rules(),     resampling_rules()}) {
    for (const Rule& rule : table) {
      std::istringstream names{std::string(rule.ops)};
      for (std::string name; names >> name;) by_name[name] = &rule;
    }
  }
  return by_name;
}

}  // namespace

const Rule* find_rule(std::string_view name, std::string_view overload) {
  static const std::unordered_map<std::string, const Rule*> by_name = index_rules();
  const auto find = [&](std::string_view op) -> const Rule* {
    const auto entry = by_name.find(std::string(op) + (overload.empty() ? "" : ".") + std::string(overload));
    return entry == by_name.end() ? nullptr : entry->second;
  };
  const Rule* exact = find(name);
  return exact != nullptr || !name.ends_with('_') ? exact : find(name.substr(0, name.size() - 1));
}

}  // namespace braze::internal
