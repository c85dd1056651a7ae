#include "tools/cli/pt2/shapes.h"

#include "tools/cli/given_inputs.h"
#include "tools/cli/pt2/arithmetic.h"
#include "tools/cli/pt2/layout.h"
#include "tools/cli/pt2/operand.h"

namespace braze::cli {
namespace {

using internal::NamedTensors;

struct Unbound : std::exception {
  explicit Unbound(std::string name) : symbol(std::move(name)) {}
  std::string symbol;
};

struct DynamicDim {
  std::string expression;
  int64_t size = 0;
  std::string where;
  int64_t input = 0;
  int64_t dim = 0;
};

class Symbols {
 public:
  /// An input's size is a symbol, or a linear function of one.
  void bind(const DynamicDim& dim) {
    try {
      value_of(dim.expression);
    } catch (const Unbound& unbound) {
      int64_t& symbol = values_[unbound.symbol];
      const int64_t offset = value_of(dim.expression);
      symbol = 1;
      const c10::IValue slope = calculate("sub", {value_of(dim.expression), offset});
      symbol = calculate("floordiv", {calculate("sub", {dim.size, offset}), slope}).toInt();
    }
    if (value_of(dim.expression) != dim.size)
      fail(dim.where, " is ", dim.size,
           ", which the export does not allow: it ties that size to others, or to a multiple. Try ",
           value_of(dim.expression), ".");
  }

  int64_t value_of(const std::string& expression) const {
    return evaluate(expression,
                    [&](const std::string& name) {
                      return values_.contains(name) ? values_.at(name) : throw Unbound(name);
                    })
        .toInt();
  }

 private:
  std::map<std::string, int64_t> values_;
};

void check_ranges(const Json& constraints, const std::vector<DynamicDim>& dims) {
  Symbols symbols;
  for (const DynamicDim& dim : dims) symbols.bind(dim);
  for (const auto& [expression, range] : constraints.items()) {
    int64_t value = 0;
    try {
      value = symbols.value_of(expression);
    } catch (const Unbound&) {
      continue;
    }
    // As in PyTorch, a lower bound of 2 only says that the trace did not specialise on 0 and 1.
    const int64_t lowest = range.at("min_val").is_null() ? 0 : integer_of(range.at("min_val"));
    const int64_t highest = range.at("max_val").is_null() ? INT64_MAX : integer_of(range.at("max_val"));
    if ((lowest <= 2 || value >= lowest) && value <= highest) continue;
    fail("a dynamic size is ", value, ", but the export allows only ", lowest,
         highest == INT64_MAX ? " or more" : c10::str(" to ", highest),
         ". Choose one in that range, or export again.");
  }
}

/// The graph's name for each leaf of the arguments. It is empty for what is no tensor.
std::vector<std::string> flat_arguments(const Json& module) {
  std::vector<std::string> names;
  for (const Json& spec : items_of(module.at("signature").at("input_specs"))) {
    const auto [kind, fields] = variant_of(spec);
    if (kind == "constant_input") names.emplace_back();
    if (kind == "user_input") names.push_back(names_in(fields.at("arg")).at(0));
  }
  return names;
}

/// From "L['batch']['x']", the input that is called batch_x. A strict export has "L['flat_args'][0]" instead.
std::string input_at(std::string_view source, const Json& module) {
  const std::vector<std::string> leaves = flat_arguments(module);
  const Json parameters =
      module.at("module_call_graph").at(0).at("signature").value("forward_arg_names", Json());
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (source == c10::str("L['flat_args'][", i, "]")) return leaves[i];
    // The graph's names lose their case, so X and x are told apart only by their order.
    if (parameters.size() == leaves.size() && source == "L['" + parameters.at(i).get<std::string>() + "']")
      return leaves[i];
  }
  std::string name;
  for (const unsigned char c : source.substr(std::min(source.size(), std::strlen("L[")))) {
    const bool is_continuation = (c & 0xC0) == 0x80;
    if (c != '\'' && c != ']' && !is_continuation)
      name += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : '_';
  }
  return name;
}

/// Takes a path such as "L['x'].size()[0]".
int64_t follow_path(const std::string& path, const Json& module, const NamedTensors& inputs) {
  const std::string name = input_at(std::string_view(path).substr(0, path.rfind('.')), module);
  const auto input = std::ranges::find(inputs, name, &internal::NamedTensor::name);
  for (int64_t dim = 0; input != inputs.end() && dim < input->tensor.dim(); ++dim) {
    if (path.ends_with(c10::str(".size()[", dim, "]"))) return input->tensor.size(dim);
    if (path.ends_with(c10::str(".stride()[", dim, "]"))) return input->tensor.stride(dim);
  }
  if (path.ends_with(".storage_offset()")) return 0;
  fail("Braze cannot check what the export assumes of ", path, ". Export the model with static shapes.");
}

void check_guards(const Json& program, const NamedTensors& inputs) {
  const auto lookup = [&](const std::string& path) {
    return follow_path(path, program.at("graph_module"), inputs);
  };
  for (const Json& guard : items_of(program.at("guards_code"))) {
    const std::string code = guard;
    if (calculate("not", evaluate(code, lookup)).toBool())
      fail("the export holds only where ", code,
           ". Choose such shapes, or export with the ones that you need.");
  }
}

runtime::DynamicSize size_named(const std::string& symbol, const Json& constraints) {
  runtime::DynamicSize size{symbol};
  if (!constraints.contains(symbol)) return size;
  const Json& lowest = constraints.at(symbol).at("min_val");
  const Json& highest = constraints.at(symbol).at("max_val");
  if (!highest.is_null()) size.highest = std::min(size.highest, integer_of(highest));
  // Without an upper bound, a lower one of 2 only says that the trace did not specialise on 0 and 1.
  if (!lowest.is_null() && integer_of(lowest) > (highest.is_null() ? 2 : 1)) size.lowest = integer_of(lowest);
  if (size.lowest > size.highest) fail("a dynamic size has an empty range.", kExportAgain);
  return size;
}

void keep_dynamic(const Json& constraints, const std::vector<DynamicDim>& dims, ChosenInputs& chosen) {
  for (const DynamicDim& dim : dims) {
    std::set<std::string> symbols;
    const auto at = [&](int64_t value) {
      return evaluate(dim.expression, [&](const std::string& name) { return symbols.insert(name), value; })
          .toInt();
    };
    const int64_t offset = at(0);
    const int64_t scale = at(1) - offset;
    if (symbols.empty()) continue;
    constexpr int64_t kProbe = 101;
    if (symbols.size() > 1 || scale < 1 ||
        std::max(scale, std::abs(offset)) > runtime::DynamicSize::kLargest ||
        at(kProbe) != (kProbe * scale) + offset)
      fail(dim.where, " is no multiple of one size plus a constant. Fix it with --input.");
    const int64_t size =
        std::ranges::find(chosen.sizes, *symbols.begin(), &runtime::DynamicSize::name) - chosen.sizes.begin();
    if (size == std::ssize(chosen.sizes)) chosen.sizes.push_back(size_named(*symbols.begin(), constraints));
    chosen.dims.push_back({dim.input, dim.dim, size, scale, offset});
  }
}

/// A library checks only the ranges, so the export may assume nothing else of the sizes above 1.
void check_guards_throughout(const Json& program, const ChosenInputs& chosen) {
  constexpr int64_t kTriedInFull = 256;
  const auto check = [&](const std::vector<int64_t>& symbols) {
    NamedTensors inputs = chosen.examples;
    for (const runtime::DynamicDim& dim : chosen.dims) {
      std::vector<int64_t> shape = inputs[dim.input].tensor.sizes().vec();
      shape[dim.dim] = (dim.scale * symbols[dim.size]) + dim.offset;
      inputs[dim.input].tensor = at::empty(shape, at::dtype(c10::kByte).device(c10::kMeta));
    }
    check_guards(program, inputs);
  };
  std::vector<int64_t> examples(chosen.sizes.size());
  for (const auto [input, dim, size, scale, offset] : chosen.dims)
    examples[size] = (chosen.examples[input].tensor.size(dim) - offset) / scale;
  for (size_t swept = 0; swept < examples.size(); ++swept) {
    const auto [name, lowest, highest] = chosen.sizes[swept];
    std::vector<int64_t> symbols = examples;
    for (int64_t& value = symbols[swept] = std::max<int64_t>(2, lowest); value < highest;
         value += 1 + (value / kTriedInFull))
      check(symbols);
    symbols[swept] = highest;
    check(symbols);
  }
}

struct ExportedSizes {
  std::vector<int64_t> example;
  std::map<size_t, std::string> expressions;  ///< Of the dynamic dims.
};

ExportedSizes sizes_of(const Json& meta) {
  ExportedSizes sizes;
  for (const Json& size : items_of(meta.at("sizes"))) {
    const auto [kind, value] = variant_of(size);
    if (kind != "as_int") sizes.expressions[sizes.example.size()] = value.at("expr_str");
    sizes.example.push_back(integer_of(kind == "as_int" ? value : value.at("hint").at("as_int")));
  }
  return sizes;
}

void check_input(const std::string& name, const at::Tensor& tensor, c10::ScalarType dtype,
                 const ExportedSizes& sizes) {
  bool fits = tensor.scalar_type() == dtype && tensor.dim() == std::ssize(sizes.example);
  for (size_t dim = 0; fits && dim < sizes.example.size(); ++dim)
    fits = sizes.expressions.contains(dim) || tensor.sizes()[dim] == sizes.example[dim];
  if (fits) return;
  fail("input '", name, "' is ", type_text(tensor.scalar_type(), tensor.sizes()), ", but the export has ",
       type_text(dtype, sizes.example),
       sizes.expressions.empty() ? "" : ", of which only the dynamic sizes may change",
       ". Pass that, or export again.");
}

}  // namespace

ChosenInputs choose_inputs(const Json& program, const std::vector<std::string>& names,
                           const std::vector<std::string>& given, Unfixed unfixed) {
  const std::vector<std::string> assigned = assign_inputs(given, names);
  NamedTensors inputs;
  std::vector<DynamicDim> dims;
  bool is_any_fixed = false;
  std::string unfixed_input;
  bool are_examples = true;
  for (size_t number = 0; number < names.size(); ++number) {
    const std::string& name = names[number];
    const Json& meta = program.at("graph_module").at("graph").at("tensor_values").at(name);
    const c10::ScalarType dtype = dtype_of(meta.at("dtype"));
    const auto [example, expressions] = sizes_of(meta);
    is_any_fixed = is_any_fixed || (!assigned[number].empty() && !expressions.empty());
    if (assigned[number].empty() && !expressions.empty() && unfixed_input.empty())
      unfixed_input = c10::str("input '", name, "' has a dynamic shape. Fix it, as in --input '", name, "=",
                               type_text(dtype, example), "'.");
    if (!unfixed_input.empty() &&
        (unfixed == Unfixed::Refuse || (unfixed == Unfixed::KeepDynamic && is_any_fixed)))
      fail(unfixed_input);
    const at::Tensor tensor =
        assigned[number].empty() ? example_of(dtype, example) : parse_input(assigned[number]);
    check_input(name, tensor, dtype, {example, expressions});
    for (const auto& [dim, expression] : expressions)
      dims.push_back({expression, tensor.sizes()[dim], c10::str("dim ", dim, " of input '", name, "'"),
                      static_cast<int64_t>(number), static_cast<int64_t>(dim)});
    are_examples = are_examples && tensor.sizes() == example;
    inputs.push_back({name, Layout(meta).imitate(tensor)});
  }
  ChosenInputs chosen{inputs};
  if (unfixed == Unfixed::KeepDynamic && !unfixed_input.empty()) {
    keep_dynamic(program.at("range_constraints"), dims, chosen);
    if (program.contains("guards_code") && !program.at("guards_code").empty())
      check_guards_throughout(program, chosen);
  }
  if (are_examples) return chosen;
  try {
    check_ranges(program.at("range_constraints"), dims);
  } catch (const Unbound&) {
    fail("an input's size depends on several others. Export the model with static shapes.");
  }
  if (program.contains("guards_code")) check_guards(program, inputs);
  return chosen;
}

}  // namespace braze::cli
