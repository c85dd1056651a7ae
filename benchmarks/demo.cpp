// Trains mnist-cnn on Fashion-MNIST twice from one seed, eager and compiled. The two runs take turns, so that
// a noisy machine slows both alike.
#include <iomanip>
#include <iostream>
#include <unistd.h>

#include <braze/braze.h>

#include "benchmarks/fashion_mnist.h"
#include "benchmarks/program.h"
#include "benchmarks/timing.h"

namespace {

using namespace braze::benchmarks;

constexpr const char* kDebianFolder = "/usr/share/datasets/fashion-mnist";
constexpr int64_t kBatchSize = 64;
constexpr int kEpochs = 2;
constexpr size_t kStepsPerTurn = 25;
constexpr double kMostAccuracyGap = 1;

void show_progress(size_t done, size_t total) {
  constexpr size_t kWidth = 40;
  constexpr size_t kMarksPerLine = 8;
  const size_t marks = kWidth * done / total;
  const bool redraws = isatty(STDOUT_FILENO) != 0;
  if (!redraws && marks / kMarksPerLine == kWidth * (done - 1) / total / kMarksPerLine) return;
  std::cout << '[' << std::string(marks, '#') << std::string(kWidth - marks, '.') << "] "
            << 100 * done / total << '%' << (redraws && done < total ? '\r' : '\n') << std::flush;
}

double accuracy(const Trainer& trainer, const Batch& test) {
  const torch::NoGradGuard no_grad;
  std::vector<torch::Tensor> guesses;
  for (const torch::Tensor& images : test.input.split(500))
    guesses.push_back(trainer.model.ptr()->forward(images).argmax(1));
  return 100 * torch::cat(guesses).eq(test.target).to(torch::kDouble).mean().item<double>();
}

/// The sample numbers of each step. An epoch drops its last, short batch.
std::vector<torch::Tensor> shuffle(int64_t samples) {
  std::vector<torch::Tensor> steps;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    for (const torch::Tensor& numbers : torch::randperm(samples).split(kBatchSize)) {
      if (numbers.size(0) == kBatchSize) steps.push_back(numbers);
    }
  }
  return steps;
}

void run(const std::filesystem::path& folder) {
  keep_freed_memory();
  const Batch train = load_fashion_mnist(folder, "train");
  const Batch test = load_fashion_mnist(folder, "t10k");
  const Workload& workload = find_workload("mnist-cnn");
  Trainer eager(workload, /*seed=*/0);
  Trainer compiled(workload, /*seed=*/0);
  const auto compiled_step = braze::compile([&](const Batch& batch) { return compiled.step(batch); });

  const std::vector<torch::Tensor> steps = shuffle(train.input.size(0));
  const size_t turns = steps.size() / kStepsPerTurn;
  TORCH_CHECK(turns > 1, folder, " has too few images to time.");
  std::cout << "Training mnist-cnn on Fashion-MNIST, eager and compiled: " << turns * kStepsPerTurn
            << " steps each, on " << torch::get_num_threads() << " threads\n";
  std::vector<double> eager_ms;
  std::vector<double> compiled_ms;
  std::vector<double> ratios;
  for (size_t turn = 0; turn < turns; ++turn) {
    std::vector<Batch> batches;
    for (const torch::Tensor& numbers : std::span(steps).subspan(turn * kStepsPerTurn, kStepsPerTurn)) {
      batches.push_back({train.input.index_select(0, numbers), train.target.index_select(0, numbers)});
    }
    const double eager_turn =
        milliseconds_of([&] { std::ranges::for_each(batches, [&](const Batch& b) { eager.step(b); }); });
    const double compiled_turn = milliseconds_of([&] { std::ranges::for_each(batches, compiled_step); });
    show_progress(turn + 1, turns);
    // The first turn records and compiles.
    if (turn == 0) continue;
    eager_ms.push_back(eager_turn / kStepsPerTurn);
    compiled_ms.push_back(compiled_turn / kStepsPerTurn);
    ratios.push_back(eager_turn / compiled_turn);
  }

  const double eager_accuracy = accuracy(eager, test);
  const double compiled_accuracy = accuracy(compiled, test);
  std::cout << std::fixed << std::setprecision(2);
  std::cout << "eager:    test accuracy " << eager_accuracy << "%, " << median(eager_ms) << " ms a step\n";
  std::cout << "compiled: test accuracy " << compiled_accuracy << "%, " << median(compiled_ms)
            << " ms a step\n";
  std::cout << "compile time: " << compiled_step.stats().compile_seconds << " s\n";
  if (compiled_step.stats().compiled_calls == 0) std::cout << compiled_step.explain();
  TORCH_CHECK(std::abs(eager_accuracy - compiled_accuracy) <= kMostAccuracyGap,
              "the accuracies differ by more than a point.");
  std::cout << "speedup: " << median(ratios) << "x\n";
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("braze-demo",
                     "Usage: braze-demo [FOLDER]\n\nFOLDER holds the four .gz files of Fashion-MNIST.\n",
                     argc, argv, [](std::span<char*> words) {
                       TORCH_CHECK(words.size() <= 1, "it takes one folder at most; see --help");
                       run(words.empty() ? kDebianFolder : words.front());
                     });
}
