// Times eager LibTorch against Braze, after checking that they agree.
#include <charconv>
#include <cstdio>
#include <iostream>

#include <nlohmann/json.hpp>

#include "benchmarks/measure.h"
#include "benchmarks/program.h"

namespace {

using namespace braze::benchmarks;

constexpr const char* kUsage = R"(Usage: braze-bench [--model-alone] [--rounds N] [--json] [WORKLOAD...]

Prints a table, and then the same figures as one line of JSON.
  --model-alone  compile the model only; the loss, backward() and the optimizer are called outside
  --rounds N     how many times eager and compiled take turns (default 9)
  --json         print the table to stderr, which leaves only the JSON on stdout
)";

struct Request {
  Settings settings;
  bool json_only = false;
  std::vector<const Workload*> workloads;
};

Request parse(std::span<char*> words) {
  Request request;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--model-alone") {
      request.settings.model_alone = true;
    } else if (word == "--json") {
      request.json_only = true;
    } else if (word == "--rounds") {
      const std::string_view count = ++i < words.size() ? words[i] : "";
      const auto [end, error] =
          std::from_chars(count.data(), count.data() + count.size(), request.settings.rounds);
      if (error != std::errc() || end != count.end() || request.settings.rounds < 1) {
        throw std::invalid_argument("--rounds needs a positive whole number");
      }
    } else if (word.starts_with('-')) {
      throw std::invalid_argument(c10::str("unknown option ", word, "; see --help"));
    } else {
      request.workloads.push_back(&find_workload(std::string(word)));
    }
  }
  if (request.workloads.empty()) {
    for (const auto* workloads : {&model_workloads(), &kernel_workloads()}) {
      for (const Workload& workload : *workloads) request.workloads.push_back(&workload);
    }
  }
  return request;
}

nlohmann::ordered_json to_json(const Workload& workload, const Measurement& m) {
  nlohmann::ordered_json errors;
  for (const Error& error : m.errors)
    errors[error.kind] = {{"eager", error.eager}, {"compiled", error.compiled}};
  return {{"name", workload.name},
          {"eager_ms", m.eager_ms},
          {"compiled_ms", m.compiled_ms},
          {"speedup", m.speedup},
          {"speedup_range", {m.lowest_speedup, m.highest_speedup}},
          {"gflops", m.gflops},
          {"fma_peak_gflops", m.peak_gflops},
          {"share_of_peak", m.share_of_peak},
          {"compile_seconds", m.stats.compile_seconds},
          {"graphs", m.stats.graphs},
          {"graph_breaks", m.stats.graph_breaks},
          {"kernels", m.stats.kernels},
          {"fallback_ops", m.stats.fallback_ops},
          {"errors_against_float64", errors}};
}

void run(const Request& request) {
  std::FILE* table = request.json_only ? stderr : stdout;
  std::fprintf(table, "%-18s %9s %9s %8s %12s %8s %6s %8s %10s\n", "workload", "eager ms", "braze ms",
               "speedup", "range", "GFLOP/s", "peak", "of peak", "compile s");
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  for (const Workload* workload : request.workloads) {
    const Measurement m = measure(*workload, request.settings);
    std::fprintf(table, "%-18s %9.3f %9.3f %7.2fx %6.2f-%-5.2f %8.0f %6.0f %7.0f%% %10.2f\n",
                 workload->name.c_str(), m.eager_ms, m.compiled_ms, m.speedup, m.lowest_speedup,
                 m.highest_speedup, m.gflops, m.peak_gflops, 100 * m.share_of_peak, m.stats.compile_seconds);
    std::fflush(table);
    rows.push_back(to_json(*workload, m));
  }
  const nlohmann::ordered_json report = {
      {"torch", TORCH_VERSION},
      {"threads", torch::get_num_threads()},
      {"form", request.settings.model_alone ? "model alone" : "whole step"},
      {"workloads", rows}};
  std::cout << report << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("braze-bench", kUsage, argc, argv, [](std::span<char*> words) { run(parse(words)); });
}
