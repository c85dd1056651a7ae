#include "frontend/lowering/rules.h"

#include <sstream>
#include <unordered_map>

namespace braze::internal {
namespace {

std::unordered_map<std::string, const Rule*> index_rules() {
  std::unordered_map<std::string, const Rule*> by_name;
  for (const Rules table : {activation_rules(), convolution_rules(), elementwise_rules(), loss_rules(),
                            matmul_rules(), normalization_rules(), pooling_rules(), reduction_rules()}) {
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
  if (name.ends_with('_')) name.remove_suffix(1);
  std::string key(name);
  if (!overload.empty()) key.append(".").append(overload);
  const auto entry = by_name.find(key);
  return entry == by_name.end() ? nullptr : entry->second;
}

}  // namespace braze::internal
