#include "tools/cli/pt2/graph.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include "tools/cli/pt2/arithmetic.h"
#include "tools/cli/pt2/layout.h"
#include "tools/cli/pt2/running_op.h"

namespace braze::cli {
namespace {

using torch::jit::Stack;

constexpr std::string_view kAten = "torch.ops.aten.";
constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";
constexpr std::string_view kStridedOps[] = {"as_strided", "as_strided_", "as_strided_copy",
                                            "as_strided_scatter"};
// They touch files or print.
constexpr std::string_view kForbidden[] = {"from_file", "_print"};

[[noreturn]] void refuse(const std::string& op) {
  if (op.starts_with("torch.ops.export.access_subclass_inner_tensor"))
    fail(
        "its weights are tensor subclasses, such as torchao's, which only Python can read. Call braze.export "
        "on the model.");
  fail("Braze cannot generate ", op, ": it is no ATen op that Braze runs. Export the model without it.");
}

/// An export leaves the transforms of torch.func as calls of their inner workings.
[[noreturn]] void refuse_transform(const std::string& target) {
  const auto has = [&](const char* word) { return target.find(word) != std::string::npos; };
  const bool is_vmap = has("vmap") || has("batch_dim") || has("lazy_load_decompositions");
  fail("the graph has ", is_vmap ? "torch.vmap" : "a transform of torch.func, such as jvp",
       ", which Braze does not run. Call run_decompositions() on the program before you save it.");
}

bool writes_in_place(const Json& graph) {
  return std::ranges::any_of(items_of(graph.at("nodes")), [](const Json& node) {
    const std::string target = node.at("target");
    return target.find("_.") != std::string::npos || target.ends_with("out") ||
           std::ranges::any_of(items_of(node.at("inputs")), [](const Json& input) {
             const auto [kind, value] = variant_of(input.at("arg"));
             return kind == "as_graph" && writes_in_place(value.at("graph"));
           });
  });
}

/// Autocast for one kind of device leaves the tensors of all others alone.
bool has_tensors_on(const Json& graph, const std::string& device) {
  return std::ranges::any_of(graph.at("tensor_values"),
                             [&](const Json& meta) { return meta.at("device").at("type") == device; });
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

bool is_true(const c10::IValue& condition) {
  static const std::string kName = "torch.cond";
  const RunningOp running(kName);
  return condition.isTensor() ? condition.toTensor().is_nonzero() : condition.toBool();
}

/// The operands are a device, a dtype, whether it is on and whether it caches, and then those of the body.
Stack run_under_autocast(const Graph& body, const Stack& operands, bool applies) {
  namespace autocast = at::autocast;
  Stack inputs(operands.begin() + 4, operands.end());
  if (!applies) return body.run(std::move(inputs));
  if (operands[0].toStringRef() != "cpu" && operands[2].toBool())
    fail("the model was exported on ", operands[0].toStringRef(),
         " under that device's autocast, which chooses other types than the CPU's. Export it on the CPU.");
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

Graph::Graph(const Json& graph) : Graph(graph, !writes_in_place(graph)) {}

Graph::Graph(const Json& graph, bool is_functional) : is_functional_(is_functional) {
  for (const Json& input : items_of(graph.at("inputs"))) define(names_in(input).at(0));
  input_count_ = last_nodes_.size();
  for (const Json& source : items_of(graph.at("nodes"))) {
    const std::string target = source.at("target");
    Node node;
    if (target.starts_with(kAten)) {
      add_aten_op(target.substr(kAten.size()), source.at("inputs"), graph.at("tensor_values"), node);
    } else if (target.starts_with(kHigherOrder)) {
      add_higher_order_op(target.substr(kHigherOrder.size()), source.at("inputs"), node);
    } else if (target.starts_with("torch.ops.")) {
      refuse(target);
    } else if (target.starts_with("torch._functorch.") || target.starts_with("torch._C._functorch.")) {
      refuse_transform(target);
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

void Graph::add_aten_op(const std::string& name, const Json& inputs, const Json& tensors, Node& node) {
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
  if (std::ranges::find(kStridedOps, base) != std::end(kStridedOps) && overload == "default") {
    const Layout layout(tensors.at(names_in(inputs.at(0).at("arg")).at(0)));
    node.apply = [=, may_copy = is_functional_](Stack& stack) {
      layout.run_as_strided(base, stack, may_copy);
    };
  } else if (is_functional_ && (name == "view.default" || name == "_unsafe_view.default")) {
    // The export has only predicted the strides of results, and perhaps for another device.
    node.apply = [](Stack& stack) { stack = {stack[0].toTensor().reshape(stack[1].toDimVector())}; };
  } else if (op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
    node.apply = [op = *op](Stack& stack) {
      const RunningOp running(op.operator_name().name);
      op.callBoxed(stack);
    };
  } else if (base == "_assert_scalar") {
    // Through the dispatcher, it would keep the host code from being skipped.
    node.apply = [](Stack& stack) {
      TORCH_CHECK(stack[0].toScalar().toBool(), stack[1].toStringRef());
      stack.clear();
    };
  }
}

void Graph::add_higher_order_op(const std::string& name, const Json& inputs, Node& node) {
  const bool is_autocast = name == "wrap_with_autocast";
  if (!is_autocast && name != "wrap_with_set_grad_enabled" && name != "cond")
    fail("the graph has the higher-order op ", name,
         ", which Braze does not run. Export the model without it.");
  bool autocast_applies = false;
  std::vector<std::shared_ptr<const Graph>> bodies;
  for (const Json& input : items_of(inputs)) {
    const auto [kind, value] = variant_of(input.at("arg"));
    if (kind == "as_graph") {
      bodies.push_back(std::make_shared<const Graph>(value.at("graph"), is_functional_));
      autocast_applies =
          is_autocast && has_tensors_on(value.at("graph"), inputs.at(0).at("arg").at("as_string"));
      continue;
    }
    c10::TypePtr type = value.is_array() ? c10::ListType::create(c10::AnyType::get()) : nullptr;
    if (is_autocast && node.operands.size() == 1) type = c10::ScalarTypeType::get();
    node.operands.push_back(operand(input.at("arg"), type));
  }
  if (bodies.size() != (name == "cond" ? 2 : 1) || node.operands.size() < (is_autocast ? 4 : 1))
    fail("the graph calls ", name, " with the wrong arguments.", kExportAgain);
  node.apply = [bodies, is_autocast, autocast_applies](Stack& stack) {
    if (is_autocast) {
      stack = run_under_autocast(*bodies[0], stack, autocast_applies);
      return;
    }
    // No weight requires grad, so the grad mode makes no difference.
    const bool takes_first = bodies.size() == 1 || is_true(stack[0]);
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
