#include <gtest/gtest.h>
#include <torch/torch.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  constexpr std::string_view kThreads = "--threads=";
  for (const std::string argument : std::span(argv + 1, argv + argc)) {
    if (argument.starts_with(kThreads)) torch::set_num_threads(std::stoi(argument.substr(kThreads.size())));
  }
  // Falling back to eager would pass every comparison.
  setenv("BRAZE_STRICT", "1", /*replace=*/1);
  return RUN_ALL_TESTS();
}
