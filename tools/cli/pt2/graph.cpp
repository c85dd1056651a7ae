#include "tools/cli/pt2/graph.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include "tools/cli/pt2/arithmetic.h"

namespace braze::cli {
namespace {

using torch::jit::Stack;

constexpr std::string_view kAten = "torch.ops.aten.";
constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";
// They touch files or print.
constexpr std::string_view kForbidden[] = {"from_file", "_print"};

[[noreturn]] void refuse(const std::string& op) {
  fail("Braze cannot generate ", op, ": it is no ATen op that Braze runs. Export the model without it.");
}

Stack flattened(Stack values) {
  Stack flat;
  for (c10::IValue& value : values) {
    if (value.isList()) {
      std::ranges::copy(value.toListRef(), std::back_inserter(flat));
    } else {
      flat.push_back(std::move(value));
    }
  }
  return flat;
}

/// The operands are a device, a dtype, whether it is on and whether it caches, and then those of the body.
Stack run_under_autocast(const Graph& body, const Stack& operands) {
  namespace autocast = at::autocast;
  Stack inputs(operands.begin() + 4, operands.end());
  if (operands[0].toStringRef() != "cpu")
    fail("the model uses autocast for another device. Export it on the CPU.");
  const auto restore = c10::make_scope_exit(
      [was_on = autocast::is_autocast_enabled(c10::kCPU), dtype = autocast::get_autocast_dtype(c10::kCPU)] {
        autocast::set_autocast_enabled(c10::kCPU, was_on);
        autocast::set_autocast_dtype(c10::kCPU, dtype);
      });
  if (!operands[1].isNone()) autocast::set_autocast_dtype(c10::kCPU, operands[1].toScalarType());
  autocast::set_autocast_enabled(c10::kCPU, operands[2].toBool());
  return body.run(std::move(inputs));
}

}  // namespace

Graph::Graph(const Json& graph) {
  for (const Json& input : items_of(graph.at("inputs"))) define(names_in(input).at(0));
  input_count_ = last_nodes_.size();
  for (const Json& source : items_of(graph.at("nodes"))) {
    const std::string target = source.at("target");
    Node node;
    if (target.starts_with(kAten)) {
      add_aten_op(target.substr(kAten.size()), source.at("inputs"), node);
    } else if (target.starts_with(kHigherOrder)) {
      add_higher_order_op(target.substr(kHigherOrder.size()), source.at("inputs"), node);
    } else if (target.starts_with("torch.ops.")) {
      refuse(target);
    } else {
      for (const Json& input : items_of(source.at("inputs")))
        node.operands.push_back(operand(input.at("arg")));
      const size_t prefix = target.find("sym_");
      node.apply = [name = target.substr(prefix != std::string::npos ? prefix + 4 : target.rfind('.') + 1)](
                       Stack& stack) { stack = {calculate(name, stack)}; };
    }
    for (const Json& output : items_of(source.at("outputs"))) {
      for (const std::string& name : names_in(output)) node.results.push_back(define(name));
    }
    nodes_.push_back(std::move(node));
  }
  for (const Json& output : items_of(graph.at("outputs"))) outputs_.push_back(operand(output));
  for (size_t place = 0; place < last_nodes_.size(); ++place) {
    if (last_nodes_[place] < nodes_.size()) nodes_[last_nodes_[place]].last_uses.push_back(place);
  }
}

size_t Graph::define(const std::string& name) {
  last_nodes_.push_back(nodes_.size());
  return places_[name] = last_nodes_.size() - 1;
}

size_t Graph::use(const std::string& name) {
  const auto found = places_.find(name);
  if (found == places_.end()) fail("the graph uses '", name, "' before it has a value.", kExportAgain);
  last_nodes_[found->second] = nodes_.size();
  return found->second;
}

Operand Graph::operand(const Json& argument, const c10::TypePtr& type) {
  return {argument, type, [&](const std::string& name) { return use(name); }};
}

void Graph::add_aten_op(const std::string& name, const Json& inputs, Node& node) {
  const std::string base = name.substr(0, name.find('.'));
  const std::string overload = name.substr(std::min(name.size(), base.size() + 1));
  const std::optional<c10::OperatorHandle> op =
      c10::Dispatcher::singleton().findSchema({"aten::" + base, overload == "default" ? "" : overload});
  if (!op || std::ranges::find(kForbidden, base) != std::end(kForbidden)) refuse("aten::" + base);
  size_t used = 0;
  for (const c10::Argument& parameter : op->schema().arguments()) {
    const auto given = std::ranges::find_if(
        items_of(inputs), [&](const Json& input) { return input.at("name") == parameter.name(); });
    if (given != items_of(inputs).end()) {
      ++used;
      node.operands.push_back(operand(given->at("arg"), parameter.real_type()));
    } else if (const std::optional<c10::IValue>& usual = parameter.default_value()) {
      node.operands.emplace_back(*usual);
    } else {
      fail("the graph calls aten::", base, " without '", parameter.name(), "'.", kExportAgain);
    }
  }
  if (used != inputs.size())
    fail("the graph gives aten::", base,
         " an argument that it lacks here. Export the model with PyTorch " TORCH_VERSION ".");
  node.apply = [op = *op](Stack& stack) { op.callBoxed(stack); };
  // Through the dispatcher, it would keep the host code from being skipped.
  if (base == "_assert_scalar") {
    node.apply = [](Stack& stack) {
      TORCH_CHECK(stack[0].toScalar().toBool(), stack[1].toStringRef());
      stack.clear();
    };
  }
}

void Graph::add_higher_order_op(const std::string& name, const Json& inputs, Node& node) {
  const bool is_autocast = name == "wrap_with_autocast";
  if (!is_autocast && name != "wrap_with_set_grad_enabled" && name != "cond") refuse(name);
  std::vector<std::shared_ptr<const Graph>> bodies;
  for (const Json& input : items_of(inputs)) {
    const auto [kind, value] = variant_of(input.at("arg"));
    if (kind == "as_graph") {
      bodies.push_back(std::make_shared<const Graph>(value.at("graph")));
      continue;
    }
    c10::TypePtr type = value.is_array() ? c10::ListType::create(c10::AnyType::get()) : nullptr;
    if (is_autocast && node.operands.size() == 1) type = c10::ScalarTypeType::get();
    node.operands.push_back(operand(input.at("arg"), type));
  }
  if (bodies.size() != (name == "cond" ? 2 : 1) || node.operands.size() < (is_autocast ? 4 : 1))
    fail("the graph calls ", name, " with the wrong arguments.", kExportAgain);
  node.apply = [bodies, is_autocast](Stack& stack) {
    if (is_autocast) {
      stack = run_under_autocast(*bodies[0], stack);
      return;
    }
    // No weight requires grad, so the grad mode makes no difference.
    const bool takes_first =
        bodies.size() == 1 || (stack[0].isTensor() ? stack[0].toTensor().is_nonzero() : stack[0].toBool());
    stack = bodies[takes_first ? 0 : 1]->run(flattened({stack.begin() + 1, stack.end()}));
  };
}

Stack Graph::run(Stack inputs) const {
  TORCH_CHECK(inputs.size() == input_count_, "a graph gets ", inputs.size(), " inputs in place of ",
              input_count_);
  Stack values = std::move(inputs);
  values.resize(last_nodes_.size());
  Stack stack;
  for (const Node& node : nodes_) {
    stack.clear();
    for (const Operand& operand : node.operands) stack.push_back(operand.evaluate(values));
    node.apply(stack);
    if (std::ranges::any_of(stack, &c10::IValue::isList)) stack = flattened(std::move(stack));
    // A node without a result may still list a None.
    TORCH_CHECK(stack.size() == node.results.size() || stack.empty() || node.results.empty(), "an op has ",
                stack.size(), " results in place of ", node.results.size());
    for (size_t i = 0; i < std::min(stack.size(), node.results.size()); ++i)
      values[node.results[i]] = std::move(stack[i]);
    for (const size_t place : node.last_uses) values[place] = c10::IValue();
  }
  stack.clear();
  for (const Operand& output : outputs_) stack.push_back(output.evaluate(values));
  return stack;
}

}  // namespace braze::cli
