// The kernels here serve until there is compiled code. They are differentiable, which gives second
// derivatives.
#include "frontend/capture/recurrent_layer.h"

#include <torch/library.h>

#include "frontend/lowering/cells.h"
#include "frontend/storage/table.h"

namespace braze::internal {
namespace {

using at::Tensor;
using scan::Cell;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Maybe = std::optional<Tensor>;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;

Maybe maybe(const Tensor& tensor) { return tensor.defined() ? Maybe(tensor) : std::nullopt; }
Maybe dense(const Tensor& tensor) { return tensor.defined() ? Maybe(tensor.contiguous()) : std::nullopt; }

/// What a scan carries from step to step, and what it has made so far.
class Progress {
 public:
  Progress(const Tensor& state, const Maybe& cells, const Maybe& batch_sizes, int64_t rows, bool descends)
      : state_(state), cells_(cells.value_or(Tensor())), descends_(descends) {
    // They are made on the host, and never written.
    const OwnAccess own;
    std::span<const int64_t> sizes;
    if (batch_sizes)
      sizes = {batch_sizes->const_data_ptr<int64_t>(), static_cast<size_t>(batch_sizes->numel())};
    steps_ = scan::steps_of(sizes, state.size(0), rows, descends);
  }

  const std::vector<scan::Step>& steps() const { return steps_; }
  Tensor state(int64_t rows) const { return state_.narrow(0, 0, rows); }
  Tensor cells(int64_t rows) const { return cells_.defined() ? cells_.narrow(0, 0, rows) : cells_; }

  void advance(const Tensor& state, const Tensor& cells, const Tensor& output, at::TensorList extra) {
    carry(state, state_);
    if (cells.defined()) carry(cells, cells_);
    outputs_.push_back(output);
    if (!extra.empty()) extra_.push_back(at::cat(extra, 1));
  }

  Four results() {
    return {state_.contiguous(), dense(cells_).value_or(Tensor()), joined(outputs_), joined(extra_)};
  }

 private:
  static void carry(const Tensor& rows, Tensor& all) {
    all = rows.size(0) == all.size(0) ? rows : at::cat({rows, all.slice(0, rows.size(0))});
  }

  Tensor joined(std::vector<Tensor>& parts) const {
    if (descends_) std::ranges::reverse(parts);
    return parts.empty() ? Tensor() : at::cat(parts).contiguous();
  }

  Tensor state_;
  Tensor cells_;
  bool descends_;
  std::vector<scan::Step> steps_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> extra_;
};

Four scan_forward(const Tensor& weight, const Tensor& state, const Maybe& cells, const Maybe& batch_sizes,
                  int64_t cell, bool reverse, const Tensor& projected, const Maybe& bias, bool takes_notes) {
  Progress progress(state, cells, batch_sizes, projected.size(0), reverse);
  const int64_t width = state.size(1);
  for (const auto [first, rows] : progress.steps()) {
    const Tensor before = progress.state(rows);
    const scan::Forward<Tensor> next =
        scan::step_forward(static_cast<Cell>(cell), projected.narrow(0, first, rows).split(width, 1),
                           at::linear(before, weight, bias).split(width, 1), before, progress.cells(rows));
    progress.advance(next.state, next.cells, next.state, takes_notes ? next.notes : at::TensorList());
  }
  return progress.results();
}

Four scan_backward(const Tensor& weight, const Tensor& of_state, const Maybe& of_cells,
                   const Maybe& batch_sizes, int64_t cell, bool reverse, const Tensor& of_outputs,
                   const Tensor& notes) {
  Progress progress(of_state, of_cells, batch_sizes, notes.size(0), !reverse);
  for (const auto [first, rows] : progress.steps()) {
    const scan::Backward<Tensor> of =
        scan::step_backward(static_cast<Cell>(cell), notes.narrow(0, first, rows).split(of_state.size(1), 1),
                            progress.state(rows) + of_outputs.narrow(0, first, rows), progress.cells(rows));
    const Tensor of_inputs = at::cat(of.inputs, 1);
    const Tensor of_before =
        of.products.empty() ? of_inputs.mm(weight) : at::addmm(of.state, at::cat(of.products, 1), weight);
    progress.advance(of_before, of.cells, of_inputs, of.products);
  }
  return progress.results();
}

/// As an op, which the recorder takes whole. In grad mode, autograd has to see the kernel's own ops.
template <auto Kernel, typename... Arguments>
Four call(std::string_view name, const Arguments&... arguments) {
  if (c10::GradMode::is_enabled()) return Kernel(arguments...);
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow(std::string(name).c_str(), "")
                             .typed<std::remove_pointer_t<decltype(Kernel)>>();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return op.call(arguments...);
}

/// The tensors of a layer, in the order of Differentiable's arguments.
enum Operand : uint8_t { kInput, kState, kCells, kInputWeight, kStateWeight, kInputBias, kStateBias, kNotes };

Four run_forward(const RecurrentLayer& layer, const variable_list& operands, bool takes_notes) {
  Tensor input_bias = operands[kInputBias];
  Tensor state_bias = operands[kStateBias];
  if (input_bias.defined() && layer.cell != Cell::Gru)
    input_bias = input_bias + std::exchange(state_bias, {});
  const Tensor projected = at::linear(operands[kInput], operands[kInputWeight], maybe(input_bias));
  return call<scan_forward>(scan::kForward, operands[kStateWeight].contiguous(),
                            operands[kState].contiguous(), dense(operands[kCells]), maybe(layer.batch_sizes),
                            static_cast<int64_t>(layer.cell), layer.reverse, projected.contiguous(),
                            dense(state_bias), takes_notes);
}

struct Differentiable : torch::autograd::Function<Differentiable> {
  static variable_list forward(AutogradContext* context, const Tensor& input, const Tensor& state,
                               const Maybe& cells, const Tensor& input_weight, const Tensor& state_weight,
                               const Maybe& input_bias, const Maybe& state_bias,
                               const RecurrentLayer& layer) {
    variable_list operands = {input,
                              state,
                              cells.value_or(Tensor()),
                              input_weight,
                              state_weight,
                              input_bias.value_or(Tensor()),
                              state_bias.value_or(Tensor())};
    const auto [last_state, last_cells, outputs, notes] = run_forward(layer, operands, /*takes_notes=*/true);
    operands.push_back(notes);
    context->save_for_backward(operands);
    context->saved_data = {
        {"cell", static_cast<int64_t>(layer.cell)}, {"reverse", layer.reverse}, {"sizes", layer.batch_sizes}};
    return cells ? variable_list{outputs, last_state, last_cells} : variable_list{outputs, last_state};
  }

  static variable_list backward(AutogradContext* context, const variable_list& of) {
    const variable_list saved = context->get_saved_variables();
    const int64_t cell = context->saved_data["cell"].toInt();
    const RecurrentLayer layer{static_cast<Cell>(cell), context->saved_data["reverse"].toBool(),
                               context->saved_data["sizes"].toTensor()};
    const Tensor notes = c10::GradMode::is_enabled()
                             ? std::get<scan::kExtra>(run_forward(layer, saved, /*takes_notes=*/true))
                             : saved[kNotes].contiguous();
    const auto [of_state, of_cells, of_projected, own_of_products] =
        call<scan_backward>(scan::kBackward, saved[kStateWeight].contiguous(), of[1].contiguous(),
                            dense(of.size() > 2 ? of[2] : Tensor()), maybe(layer.batch_sizes), cell,
                            layer.reverse, of[0].contiguous(), notes);
    const Tensor& of_products = own_of_products.defined() ? own_of_products : of_projected;
    const bool has_biases = saved[kInputBias].defined();
    return {of_projected.mm(saved[kInputWeight]),
            of_state,
            of_cells,
            of_projected.t().mm(saved[kInput]),
            of_products.t().mm(notes.narrow(1, 0, of_state.size(1))),
            has_biases ? of_projected.sum(0) : Tensor(),
            has_biases ? of_products.sum(0) : Tensor(),
            Tensor()};
  }
};

}  // namespace

void register_scans() {
  static auto* const library =
      new torch::Library(torch::Library::FRAGMENT, "braze", std::nullopt, __FILE__, __LINE__);
  const auto define = [](std::string_view name, const char* own_arguments, auto* kernel) {
    library->def(
        c10::str(name, "(Tensor weight, Tensor state, Tensor? cells, Tensor? batch_sizes, int cell, ",
                 "bool reverse, Tensor sequence, ", own_arguments, ") -> (Tensor, Tensor, Tensor, Tensor)")
            .c_str(),
        torch::dispatch(c10::DispatchKey::CPU, kernel));
  };
  define(scan::kForward, "Tensor? bias, bool takes_notes", &scan_forward);
  define(scan::kBackward, "Tensor notes", &scan_backward);
}

RecurrentLayer::Results RecurrentLayer::run(const Tensor& input, const Tensor& state, const Tensor& cells,
                                            at::TensorList weights) const {
  variable_list operands = {input, state, cells};
  operands.insert(operands.end(), weights.begin(), weights.end());
  operands.resize(kNotes);
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(operands, &Tensor::requires_grad)) {
    const c10::NoGradGuard no_grad;
    const auto [last_state, last_cells, outputs, notes] = run_forward(*this, operands, /*takes_notes=*/false);
    return {outputs, last_state, last_cells};
  }
  const variable_list results =
      Differentiable::apply(input, state, maybe(cells), weights[0], weights[1], maybe(operands[kInputBias]),
                            maybe(operands[kStateBias]), *this);
  return {results[0], results[1], cells.defined() ? results[2] : cells};
}

}  // namespace braze::internal
