#include "codegen/library/embedded.h"

// clang-format off
#define BRAZE_EMBED(name, path)                                                              \
  asm(".pushsection .rodata\n.balign 16\n" #name ":\n.incbin \"" path "\"\n" #name "_end:\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char name[], name##_end[]  // NOLINT(bugprone-macro-parentheses)
// clang-format on

BRAZE_EMBED(braze_cpu_runtime, BRAZE_CPU_RUNTIME);
BRAZE_EMBED(braze_cuda_runtime, BRAZE_CUDA_RUNTIME);
BRAZE_EMBED(braze_c_types, BRAZE_C_TYPES_HEADER);

namespace braze::codegen {

std::string_view cpu_runtime_object() { return {braze_cpu_runtime, braze_cpu_runtime_end}; }
std::string_view cuda_runtime_object() { return {braze_cuda_runtime, braze_cuda_runtime_end}; }
std::string_view c_types_header() { return {braze_c_types, braze_c_types_end}; }

}  // namespace braze::codegen
