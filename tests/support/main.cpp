#include <span>

#include <gtest/gtest.h>
#include <torch/library.h>
#include <torch/torch.h>

namespace {

void refuse(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(false, "the other owner was called");
}

/// The Python package of later LibTorch versions has a fallback of its own on the recorder's dispatch key.
void claim_dispatch_key() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  if (dispatcher.hasBackendFallbackForDispatchKey(c10::DispatchKey::Fake)) return;
  static const c10::RegistrationHandleRAII handle = dispatcher.registerFallback(
      c10::DispatchKey::Fake, c10::KernelFunction::makeFromBoxedFunction<&refuse>(), "other owner");
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  testing::InitGoogleTest(&argc, argv);
  constexpr std::string_view kThreads = "--threads=";
  for (const std::string argument : std::span(argv + 1, argv + argc)) {
    if (argument.starts_with(kThreads)) torch::set_num_threads(std::stoi(argument.substr(kThreads.size())));
    if (argument == "--claim-dispatch-key") claim_dispatch_key();
  }
  // Falling back to eager would pass every comparison.
  setenv("BRAZE_STRICT", "1", /*replace=*/1);
  // Each run tests the compiler itself.
  setenv("BRAZE_CACHE_MB", "0", /*replace=*/1);
  return RUN_ALL_TESTS();
}
