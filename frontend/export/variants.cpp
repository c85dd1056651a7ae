#include "frontend/export/variants.h"

#include <random>

#include "frontend/patterns/generalize.h"
#include "frontend/support/fork.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

using ir::Dims;
using ir::Size;

constexpr size_t kMaxSizesOfOne = 4;
constexpr int kRandomSamples = 5;
constexpr int64_t kFewestValues = 12;
constexpr int64_t kSmallestTop = 64;

[[noreturn]] void refuse(const std::string& cause) {
  throw std::runtime_error("with dynamic sizes, " + cause +
                           ". Fix the shapes, or write the model in another way.");
}

/// The example's values repeat, so indices and masks stay valid.
Subject resized(Subject subject, const Dims& symbols) {
  const at::NoGradGuard no_grad;
  for (const runtime::DynamicDim& dim : subject.dims) {
    at::Tensor& tensor = subject.inputs[dim.input].tensor;
    Dims order = ir::sequence(tensor.dim());
    std::ranges::sort(order, {}, [&](int64_t d) { return std::pair(-tensor.stride(d), d); });
    const at::Tensor values = tensor.index_select(
        dim.dim, at::arange((dim.scale * symbols[dim.size]) + dim.offset) % tensor.size(dim.dim));
    tensor = at::empty_permuted(values.sizes(), order, values.options()).copy_(values);
  }
  return subject;
}

/// One size at a time far up, which tells the sizes apart; then some at random; and last the examples'.
std::vector<Dims> choose_samples(const Subject& subject, const std::vector<bool>& are_one) {
  Dims lowest;
  Dims highest;
  for (size_t number = 0; number < are_one.size(); ++number) {
    lowest.push_back(are_one[number] ? 1 : std::max(ir::kSmallestSymbol, subject.sizes[number].lowest));
    highest.push_back(are_one[number] ? 1 : subject.sizes[number].highest);
  }
  Dims examples(are_one.size());
  for (const auto [input, dim, size, scale, offset] : subject.dims)
    examples[size] =
        std::clamp((subject.inputs[input].tensor.size(dim) - offset) / scale, lowest[size], highest[size]);

  std::vector<Dims> samples;
  for (size_t number = 0; number < examples.size(); ++number) {
    if (!are_one[number])
      samples.emplace_back(lowest)[number] =
          std::min(highest[number], std::max(kSmallestTop, 4 * examples[number]) - 1);
  }
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): an export is reproducible.
  for (int count = 0; count < kRandomSamples && lowest != highest; ++count) {
    Dims& sample = samples.emplace_back(lowest);
    for (size_t number = 0; number < sample.size(); ++number) {
      const int64_t values =
          std::min(highest[number] - lowest[number] + 1, std::max(kFewestValues, examples[number]));
      sample[number] += static_cast<int64_t>(random() % values);
    }
  }
  samples.push_back(examples);
  return samples;
}

/// What is kept of a trace.
struct Sample {
  Sample(const Trace& trace, Dims values)
      : symbols(std::move(values)), end(tree->root()), numbers(trace.numbers), constants(trace.constants) {
    for (size_t number = 0; number < trace.record.size(); ++number) {
      Signature signature = trace.signatures[number];
      signature.form.insert(signature.form.begin(), reinterpret_cast<int64_t>(end.get()));
      Node node{.parent = end.get(), .op = *trace.record[number], .depth = number + 1};
      end = tree->add(signature, node);
    }
  }

  Dims symbols;
  std::unique_ptr<RecordTree> tree = std::make_unique<RecordTree>();
  std::shared_ptr<Node> end;
  std::vector<Number> numbers;
  std::unordered_map<size_t, std::string> constants;
};

void require_whole(const Pattern* pattern, const Record& record) {
  if (pattern == nullptr) refuse("a recurrent layer's length must not change");
  if (pattern->steps.size() < record.size())
    refuse("Braze cannot generate " + record[pattern->steps.size()]->info->name + ": " + pattern->why_stop);
  if (!pattern->symbol_names.empty())
    refuse("Braze cannot tell how " + pattern->symbol_names.front() + " follows from them");
}

/// A library has its numbers as constants, or as sizes.
std::map<size_t, Size> explain_changing_numbers(const Record& record, const std::vector<Sample>& samples,
                                                const Guesser& guesser) {
  std::map<size_t, Size> sizes;
  for (const RecordedOp* op : record) {
    for (const Item& item : op->arguments) {
      if (item.kind != Item::Kind::Number) continue;
      Samples bits;
      Samples values;
      for (const Sample& sample : samples) {
        const Number number = sample.numbers[item.position];
        bits.push_back(std::bit_cast<int64_t>(number));
        const double value = item.constant.isDouble() ? number.real : static_cast<double>(number.integer);
        if (std::abs(value) < INT32_MAX && value == std::floor(value))
          values.push_back(static_cast<int64_t>(value));
      }
      if (is_steady(bits)) continue;
      const std::optional<Size> size =
          values.size() == samples.size() ? guesser.guess_dim(values, TensorRef::kEmpty) : std::nullopt;
      if (!size) refuse(op->info->name + " takes a number that changes with them, and is none of them");
      sizes[item.position] = *size;
    }
  }
  return sizes;
}

ir::Shape shape_of_output(const Pattern& pattern, const Trace& trace, const at::Tensor& output) {
  const int32_t slot = trace.slots.find(storage_of(output));
  for (const Pattern::Step& step : pattern.steps) {
    for (const Item& result : step.node.op.results) {
      for (const TensorRef& tensor : result.tensors) {
        if (tensor.has_data() && tensor.slot == slot) return tensor.sizes;
      }
    }
  }
  refuse("an output must have elements");
}

Variant find_variant(const Subject& subject, const std::vector<bool>& are_one) {
  Variant variant;
  std::vector<Sample> samples;
  for (const Dims& symbols : choose_samples(subject, are_one)) {
    variant.capture = nullptr;
    variant.capture = std::make_unique<Capture>(resized(subject, variant.hints = symbols));
    if (!variant.capture->trace.obstacles.empty()) return variant;
    samples.emplace_back(variant.capture->trace, symbols);
  }
  const Trace& trace = variant.capture->trace;
  std::vector<std::shared_ptr<Node>> ends;
  std::vector<Dims> symbols;
  for (const Sample& sample : samples) {
    if (family_of(*sample.end) != family_of(*samples.back().end))
      refuse("the ops differ from one size to another");
    if (sample.constants != samples.back().constants)
      refuse("a tensor that the host fills changes with them");
    ends.push_back(sample.end);
    symbols.push_back(sample.symbols);
  }
  if (trace.record.empty()) refuse("the model must compute something");

  const InterpreterUnlocked unlocked;
  const auto no_fork = delay_forks();
  Guesser guesser(symbols);
  for (size_t number = 0; number < are_one.size(); ++number) {
    const Size symbol = Size::symbol(static_cast<int64_t>(number));
    variant.conditions.push_back(are_one[number] ? 1 - symbol : symbol - ir::kSmallestSymbol);
    if (!are_one[number]) guesser.note_dim(symbol);
  }
  for (const runtime::DynamicDim& dim : subject.dims) {
    if (!are_one[dim.size]) guesser.note_dim((dim.scale * Size::symbol(dim.size)) + dim.offset);
  }
  variant.pattern = generalize(ends, guesser, /*mirrors_layouts=*/false);
  require_whole(variant.pattern.get(), trace.record);
  for (const Pattern::Step& step : variant.pattern->steps)
    std::ranges::copy(step.conditions, std::back_inserter(variant.conditions));
  variant.numbers = explain_changing_numbers(trace.record, samples, guesser);
  for (const auto& [name, output] : trace.outputs)
    variant.outputs.push_back(shape_of_output(*variant.pattern, trace, output));
  return variant;
}

}  // namespace

std::vector<Variant> find_variants(const Subject& subject) {
  std::vector<std::vector<bool>> choices = {{}};
  for (const runtime::DynamicSize& size : subject.sizes) {
    std::vector<std::vector<bool>> longer;
    for (const bool is_one : {false, true}) {
      if (is_one ? size.lowest > 1 : size.highest == 1) continue;
      for (const std::vector<bool>& choice : choices) longer.emplace_back(choice).push_back(is_one);
    }
    choices = std::move(longer);
    if (choices.size() > size_t{1} << kMaxSizesOfOne)
      throw std::runtime_error(
          c10::str("more than ", kMaxSizesOfOne,
                   " dynamic sizes may be 1, and each doubles the code. Give some a minimum of 2."));
  }
  std::vector<Variant> variants;
  for (const std::vector<bool>& are_one : choices) {
    if (!variants.emplace_back(find_variant(subject, are_one)).pattern) break;
  }
  return variants;
}

}  // namespace braze::internal
