#include "frontend/replay/plan.h"

#include "frontend/replay/compare.h"

namespace braze::internal {
namespace {

using Origin = Cell::Origin;

constexpr size_t kMaxSamples = 6;
/// Copying more in each call would cost as much as the host code.
constexpr int64_t kMaxMebibytesAtRisk = 4;

Sample sample_of(const Observation& observation) {
  return {values_of(observation.tape), observation.numbers};
}

/// A tensor that is captured has not been filled by the call.
std::vector<NumberUse> uses_of(const Observation& earlier, const Observation& later) {
  std::vector<NumberUse> uses;
  for (const NumberSite& site : later.sites) {
    uses.push_back(site.use);
    if (site.use.is_tensor && is_captured(earlier.cells[site.cell], later.cells[site.cell]))
      uses.back().type = c10::ScalarType::Undefined;
  }
  return uses;
}

bool same_numbers(std::span<const HostNumber> a, std::span<const HostNumber> b) {
  return std::ranges::equal(a, b, same_bits, &HostNumber::value, &HostNumber::value);
}

}  // namespace

std::shared_ptr<Plan> Plan::make(const Observation& earlier, std::shared_ptr<const Observation> later,
                                 const Plan* previous) {
  std::vector<Sample> samples = previous != nullptr ? previous->samples_ : std::vector{sample_of(earlier)};
  if (samples.size() == kMaxSamples) samples.erase(samples.begin() + 1);
  samples.push_back(sample_of(*later));
  Formulas formulas = find_formulas(later->tape, uses_of(earlier, *later), samples);
  if (!formulas.fit()) return nullptr;
  auto plan =
      std::make_shared<Plan>(earlier, std::move(later), previous, std::move(samples), std::move(formulas));
  if (!earlier.history) return plan;
  const std::shared_ptr<Plan> backward = make(*earlier.history->backward, plan->history().backward, nullptr);
  if (!backward || std::ranges::any_of(backward->bindings_, &Binding::is_captured)) return nullptr;
  // No host code could know its inputs by another name.
  std::ranges::fill(backward->bindings_, Binding());
  plan->backward_ = backward;
  return plan;
}

Plan::Plan(const Observation& earlier, std::shared_ptr<const Observation> later, const Plan* previous,
           std::vector<Sample> samples, Formulas formulas)
    : observation_(std::move(later)),
      samples_(std::move(samples)),
      arithmetic_(observation_->tape, std::move(formulas), observation_->reads.size()),
      spare_gradients_(*observation_) {
  const std::vector<Cell>& cells = observation_->cells;
  const size_t last_risk = observation_->history ? SIZE_MAX : arithmetic_.last_risk();
  for (size_t number = 0; number < cells.size(); ++number) {
    const Cell& before = earlier.cells[number];
    const Cell& cell = cells[number];
    Binding& binding = bindings_.emplace_back(Binding{.is_captured = is_captured(before, cell)});
    if (cell.written && exists(number)) writes_existing_cells_ = true;
    if (cell.reads_before_write < last_risk && exists(number)) cells_at_risk_.push_back(number);
    if (cell.origin != Origin::Input) continue;
    binding.pins_offset =
        before.start == cell.start && (previous == nullptr || previous->bindings_[number].pins_offset);
    binding.pins_storage = binding.pins_offset &&
                           before.storage._unsafe_get_target() == cell.storage._unsafe_get_target() &&
                           (previous == nullptr || previous->bindings_[number].pins_storage);
  }
  for (const auto& [device, reads_before] : observation_->generators) {
    if (reads_before < last_risk) generators_at_risk_.push_back(device);
  }
  for (const auto& [tensor, sighting] : observation_->sightings) {
    if (earlier.sightings.contains(tensor)) captured_tensors_[tensor] = &sighting;
  }
  returns_old_gradient_ = std::ranges::any_of(observation_->outputs, [&](const Output& output) {
    const bool is_input = output.kind == Output::Kind::Input || output.kind == Output::Kind::ViewOfInput;
    return is_input && output.position >= observation_->first_gradient;
  });
  for (size_t stage = 0; stage < observation_->stages.size(); ++stage) {
    for (const RecordedOp* op : observation_->stages[stage].record) {
      draws_on_gpu_ = draws_on_gpu_ || op->draw;
      const size_t position = op->info->index.value_or(IndexArgument()).indices;
      for (const IndexRange& range : op->checked_indices)
        add_index_check(stage, op->arguments[position].tensors[range.item], range);
    }
  }
}

bool Plan::exists(size_t cell) const {
  return observation_->cells[cell].origin == Origin::Input || bindings_[cell].is_captured;
}

bool Plan::has_kernels() const {
  return std::ranges::any_of(observation_->stages, [](const Stage& stage) {
    return stage.executable && stage.executable->kernels() > 0;
  });
}

void Plan::add_index_check(size_t stage, const TensorRef& indices, const IndexRange& range) {
  const Stage& at = observation_->stages[stage];
  const std::optional<Place> origin = indices.has_data() ? at.slots[indices.slot].origin : std::nullopt;
  if (!origin) return;
  Place place = place_of(indices, *origin);
  for (const Immediate& immediate : at.immediates) {
    const auto* snapshot = std::get_if<Snapshot>(&immediate);
    if (snapshot != nullptr && snapshot->cell == place.cell &&
        !observation_->cells[snapshot->source.cell].written)
      place = {snapshot->source.cell, snapshot->source.offset + place.offset};
  }
  const Cell& cell = observation_->cells[place.cell];
  const bool is_late = !exists(place.cell) || cell.written_early || (cell.written && stage > 0);
  index_checks_.push_back({&indices, range, place, is_late ? std::optional(stage) : std::nullopt});
}

std::string Plan::find_drawback() const {
  int64_t bytes = 0;
  for (const size_t cell : cells_at_risk_)
    bytes += observation_->cells[cell].high - observation_->cells[cell].low;
  if (bytes <= kMaxMebibytesAtRisk << 20) return "";
  if (observation_->history)
    return c10::str("a result requires grad, and the call changes more than ", kMaxMebibytesAtRisk,
                    " MiB in place. Compile the whole step");
  return c10::str("it goes by a tensor's value", observation_->places_of_reads[arithmetic_.last_risk() - 1],
                  " after it has changed more than ", kMaxMebibytesAtRisk,
                  " MiB in place. Return the value, or read it before the update");
}

Plan::Forecast Plan::check(const Observation& call) const {
  const Observation& own = *observation_;
  Arithmetic::Run run(arithmetic_);
  bool is_on_path = run.start(call.inputs);
  while (is_on_path && run.reads() < std::min(call.reads.size(), own.reads.size()))
    is_on_path = run.add_read(call.reads[run.reads()].value);
  if (!is_on_path) return Forecast::OtherPath;
  if (call.reads.size() != own.reads.size()) return Forecast::Wrong;
  std::vector<Number> numbers = own.numbers;
  bool is_usual = true;
  run.bind([&](size_t use, double value) {
    numbers[use] = number_for(own.sites[use].use, value);
    is_usual = is_usual && own.sites[use].is_variable_at(value);
  });
  // Another thread may have changed an input meanwhile.
  if (!is_usual || !same_numbers(run.numbers_of(own.tape.finals), call.finals)) return Forecast::OtherPath;
  if (call.numbers.size() != own.numbers.size()) return Forecast::Wrong;
  for (size_t use = 0; use < numbers.size(); ++use) {
    const NumberSite& site = own.sites[use];
    if (site.use.type != c10::ScalarType::Undefined && !(site.use.is_tensor && exists(site.cell)) &&
        numbers[use].integer != call.numbers[use].integer)
      return Forecast::Wrong;
  }
  return same_numbers(run.numbers_of(own.tape.results), call.results) ? Forecast::Right : Forecast::Wrong;
}

}  // namespace braze::internal
