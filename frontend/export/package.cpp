#include "frontend/export/package.h"

#include <ATen/CPUGeneratorImpl.h>

#include "frontend/export/blocks.h"
#include "frontend/export/tape_in_graph.h"
#include "frontend/export/variants.h"
#include "frontend/lowering/lower.h"
#include "frontend/replay/inputs.h"

namespace braze::internal {
namespace {

using ir::Element;
using runtime::Source;

/// From the default generator, which stays as it is.
int64_t random_seed() {
  return static_cast<int64_t>(
      at::detail::getDefaultCPUGenerator().clone().get<at::CPUGeneratorImpl>()->random64());
}

class Packer {
 public:
  Packer(const Capture& capture, codegen::Package& package, Blocks& blocks, ir::Graph& graph,
         const Variant* variant = nullptr)
      : capture_(capture),
        trace_(capture.trace),
        variant_(variant),
        record_(variant != nullptr && variant->pattern
                    ? variant->pattern->record_to_compile(trace_.record.size())
                    : trace_.record),
        package_(package),
        graph_(graph),
        blocks_(blocks) {
    for (int64_t number = 0; number < std::ssize(capture.inputs); ++number)
      ends_[storage_of(capture.inputs[number])] = {Source::Kind::Input, number};
    for (int64_t number = 0; number < std::ssize(trace_.outputs); ++number)
      ends_[storage_of(trace_.outputs[number].tensor)] = {Source::Kind::Output, number};
    for (const auto& [name, tensor] : capture.holdings.tensors) named_.insert(storage_of(tensor));
  }

  /// Once for a library.
  void describe_interface() {
    runtime::Interface& interface = package_.interface;
    for (const at::Tensor& input : capture_.inputs) {
      interface.inputs.push_back(type_of(capture_.subject.inputs[interface.inputs.size()].name, input));
      package_.example_inputs.push_back(contents_of(*storage_of(input)));
    }
    for (const auto& [name, output] : trace_.outputs) interface.outputs.push_back(type_of(name, output));
    if (!capture_.holdings.groups.empty()) add_setting("learning_rate", 1e-3);
    if (takes_momentum()) add_setting("momentum", 0.9);
    name_state();
  }

  void pack() {
    std::ranges::copy(trace_.obstacles, std::back_inserter(package_.obstacles));
    if (package_.obstacles.empty()) lower();
  }

 private:
  bool takes_momentum() const {
    return std::ranges::any_of(capture_.holdings.groups, &ParameterGroup::cycles_momentum);
  }

  /// An input with one number for each parameter group.
  void add_setting(const std::string& name, double example) {
    const int64_t groups = std::ssize(capture_.holdings.groups);
    const at::Tensor values = at::full(groups == 1 ? ir::Dims() : ir::Dims{groups}, example, c10::kDouble);
    package_.interface.inputs.push_back(type_of(name, values));
    package_.example_inputs.push_back(contents_of(*storage_of(values)));
  }

  /// The settings are numbered in the order in which they were added.
  ir::Buffer bind_setting(int64_t number) {
    package_.interface.arguments.push_back({Source::Kind::Input, std::ssize(capture_.inputs) + number});
    return graph_.argument({.element = Element::F64, .size = std::ssize(capture_.holdings.groups)},
                           /*scratch=*/true);
  }

  void add_state(const std::string& name, const at::Tensor& tensor) {
    blocks_.add_state(name, tensor, /*is_listed=*/!capture_.holdings.non_persistent.contains(name));
    named_.insert(storage_of(tensor));
  }

  void name_state() {
    std::unordered_map<const c10::TensorImpl*, std::string> names;
    for (const auto& [name, tensor] : capture_.holdings.tensors) {
      add_state(name, tensor);
      names.try_emplace(tensor.unsafeGetTensorImpl(), name);
    }
    int64_t unnamed = 0;
    for (const ParameterGroup& group : capture_.holdings.groups) {
      for (const OptimizedParameter& optimized : group.parameters) {
        std::string& name = names[optimized.parameter.unsafeGetTensorImpl()];
        if (name.empty()) add_state(name = c10::str("parameter_", unnamed++), optimized.parameter);
        for (const auto& [key, tensor] : optimized.state) add_state(c10::str(name, ".", key), tensor);
        if (const int64_t place = place_of_count(&optimized); place < counts_.size(0))
          add_state(name + ".step", counts_[place].fill_(*optimized.count));
      }
    }
    // A gradient is state only if the step adds to the one that it finds.
    for (const auto& [name, tensor] : capture_.holdings.tensors) {
      const at::Tensor& gradient = gradient_of(tensor);
      if (gradient.defined() && trace_.slots.find(storage_of(gradient)) >= 0)
        add_state(name + ".grad", gradient);
    }
  }

  int64_t place_of_count(const OptimizedParameter* parameter) const {
    return std::ranges::find(capture_.counted, parameter) - capture_.counted.begin();
  }

  /// A buffer of the graph for a tensor that is none of its slots.
  ir::Buffer add_own(const at::Tensor& tensor, Element element) {
    blocks_.add_argument(tensor.storage(), 0, static_cast<int64_t>(tensor.nbytes()), /*is_written=*/true);
    return graph_.argument({.element = element, .size = tensor.numel()}, /*scratch=*/false);
  }

  /// Binds the graph's next argument to what the slot holds at the start or, for an output, at the end.
  void bind(size_t slot, const SlotBuffer& buffer, bool is_written) {
    const int64_t first = (trace_.slots[slot].origin + buffer.extent.low.pinned()) * buffer.item_bytes;
    c10::Storage storage = trace_.slots[slot].input;
    if (const auto found = ends_.find(trace_.storage_in(slot)); found != ends_.end()) {
      package_.interface.arguments.push_back({found->second.kind, found->second.number, first});
      return;
    }
    if (const auto constant = trace_.constants.find(slot); constant != trace_.constants.end()) {
      storage = borrow(const_cast<char*>(constant->second.data()), constant->second.size());
    }
    const int64_t end =
        buffer.size().is_constant() ? first + buffer.bytes() : static_cast<int64_t>(storage.nbytes());
    if (!trace_.constants.contains(slot) && !named_.contains(storage.unsafeGetStorageImpl()))
      add_state(c10::str("state_", unnamed_state_++),
                tensor_on(storage, buffer.dtype, {(end - first) / buffer.item_bytes}, {1},
                          first / buffer.item_bytes));
    blocks_.add_argument(storage, first, end, is_written);
  }

  void lower() {
    std::vector<bool> written(trace_.slots.size());
    for (const RecordedOp* op : trace_.record)
      op->for_each_written([&](const TensorRef& tensor) { written[tensor.slot] = true; });
    std::vector<SlotMemory> memory(written.size());
    std::vector<bool> steady(written.size());
    // Inputs and constants must stay as they are, so ops write to copies of them.
    std::vector<int32_t> copied;
    for (size_t slot = 0; slot < memory.size(); ++slot) {
      const bool is_end = ends_.contains(trace_.storage_in(slot));
      if (!trace_.slots[slot].input || trace_.is_uninitialised(slot) || capture_.is_filled(slot)) {
        memory[slot].is_live = is_end;
      } else if (written[slot] && (is_end || trace_.constants.contains(slot))) {
        copied.push_back(static_cast<int32_t>(slot));
      } else {
        memory[slot] = {.is_input = true, .is_live = written[slot]};
        steady[slot] = !is_end && !written[slot] && c10::isFloatingType(trace_.slots[slot].dtype);
      }
    }

    GraphMemory graph_memory(record_, memory, steady, graph_,
                             {std::bind_front(&Packer::number, this), [this] { return random_state(); },
                              [this](size_t op) { tape_->before_op(op); }});
    const Lowering& lowering = graph_memory.lowering();
    for (const Binding& binding : lowering.arguments)
      bind(binding.position, lowering.slots[binding.position], written[binding.position]);
    for (const int32_t slot : copied) {
      const SlotBuffer& buffer = lowering.slots[slot];
      bind(slot, buffer, /*is_written=*/false);
      const ir::Buffer original =
          graph_.argument({element_for(buffer.dtype), buffer.item_bytes, buffer.size()}, /*scratch=*/true);
      const ir::Shape shape = {buffer.size()};
      if (original.element)
        graph_memory.write(graph_.read(original, shape, {0, {1}}),
                           {slot, buffer.dtype, shape, {buffer.extent.low, {1}}});
    }
    lower_ops(graph_memory);

    for (const CallSite& site : lowering.calls)
      package_.interface.checks.push_back(site.check != nullptr ? site.failure(trace_.record) : "");
    std::set<std::string> seen;
    for (const auto& [op, reason] : lowering.fallbacks) {
      if (seen.insert(op->name).second)
        package_.obstacles.push_back(cannot_generate(*op, reason) + ". " + kRewrite);
    }
  }

  /// Then the step counts that the host keeps outside tensors advance.
  void lower_ops(GraphMemory& memory) {
    const Holdings& holdings = capture_.holdings;
    graph_.set_origin("optimizer braze::step");
    if (!holdings.groups.empty()) rates_ = bind_setting(0);
    if (takes_momentum()) momenta_ = bind_setting(1);
    if (!capture_.counted.empty()) old_counts_ = add_own(counts_, Element::I64);
    tape_ = std::make_unique<TapeInGraph>(capture_, memory, std::bind_front(&Packer::input_of_tape, this));
    memory.add_ops(record_);
    graph_.set_origin("optimizer braze::step");
    if (!capture_.counted.empty())
      graph_.write(graph_.read(old_counts_, ir::to_shape(counts_.sizes()), {0, {1}}) + 1, old_counts_,
                   {0, {1}});
  }

  ir::Value input_of_tape(const TapeInput& input) {
    if (input.kind != TapeInput::Kind::Count)
      return graph_.read(input.kind == TapeInput::Kind::Rate ? rates_ : momenta_, {},
                         {static_cast<int64_t>(input.group), {}});
    const int64_t place = place_of_count(input.parameter);
    if (place == counts_.size(0))
      return graph_.constant(Element::F64, static_cast<double>(*input.parameter->count));
    return cast(graph_.read(old_counts_, {}, {place, {}}), Element::F64);
  }

  ir::Value number(size_t position, Element element) {
    if (variant_ != nullptr && variant_->numbers.contains(position))
      return graph_.number(element, variant_->numbers.at(position));
    if (const ir::Value derived = tape_->number(position)) return cast(derived, element);
    const Number value = trace_.numbers[position];
    return is_float(element) ? graph_.constant(element, value.real) : graph_.integer(element, value.integer);
  }

  ir::Buffer random_state() {
    if (!random_state_) {
      const at::Tensor seed = at::full({}, random_seed(), c10::kLong);
      blocks_.add_state("random_state", seed);
      random_state_ = add_own(seed, Element::I64);
    }
    return *random_state_;
  }

  const Capture& capture_;
  const Trace& trace_;
  const Variant* variant_;
  Record record_;
  codegen::Package& package_;
  ir::Graph& graph_;
  Blocks& blocks_;
  std::unordered_map<const c10::StorageImpl*, Source> ends_;  ///< The inputs and the outputs.
  StorageSet named_;
  int64_t unnamed_state_ = 0;
  at::Tensor counts_ = at::zeros({std::ssize(capture_.counted)}, c10::kLong);
  ir::Buffer old_counts_;
  std::unique_ptr<TapeInGraph> tape_;
  ir::Buffer rates_;
  ir::Buffer momenta_;
  std::optional<ir::Buffer> random_state_;
};

void pack_variants(const Subject& subject, codegen::Package& package) {
  const std::vector<Variant> variants = find_variants(subject);
  runtime::Interface& interface = package.interface;
  Blocks blocks(package);
  for (const Variant& variant : variants) {
    codegen::SymbolicGraph& symbolic = package.variants.emplace_back(codegen::SymbolicGraph{
        .hints = variant.hints, .conditions = variant.conditions, .outputs = variant.outputs});
    interface.variants.push_back({std::ssize(interface.arguments), std::ssize(interface.checks)});
    const ir::SizeScope scope(symbolic.hints, &symbolic.conditions);
    Packer packer(*variant.capture, package, blocks, *symbolic.graph, &variant);
    if (&variant == &variants.front()) packer.describe_interface();
    packer.pack();
  }
  blocks.finish();
  interface.sizes = subject.sizes;
  interface.dims = subject.dims;
  for (const runtime::DynamicDim& dim : subject.dims)
    interface.inputs[dim.input].shape[dim.dim] = runtime::kDynamic;
  for (size_t output = 0; output < variants.front().outputs.size(); ++output) {
    const ir::Shape& general = variants.front().outputs[output];
    for (const Variant& variant : variants) {
      if (variant.pattern && variant.outputs.at(output).size() != general.size())
        throw std::runtime_error(
            "an output has another rank where a dynamic size is 1. Give that size a minimum of 2.");
    }
    for (size_t dim = 0; dim < general.size(); ++dim) {
      if (!general[dim].is_constant()) interface.outputs[output].shape[dim] = runtime::kDynamic;
    }
  }
}

}  // namespace

codegen::Package package_of(const Subject& subject) {
  codegen::Package package;
  if (!subject.sizes.empty()) {
    pack_variants(subject, package);
    return package;
  }
  const Capture capture(subject);
  Blocks blocks(package);
  Packer packer(capture, package, blocks, *package.graph);
  packer.describe_interface();
  packer.pack();
  blocks.finish();
  return package;
}

}  // namespace braze::internal
