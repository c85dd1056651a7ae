// Code for processors that the host may lack, and for more threads than it has. None of it is run.
#include <regex>

#include <gmock/gmock.h>
#include <llvm/Support/TargetSelect.h>

#include "codegen/compile.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/kernel_library.h"
#include "passes/passes.h"
#include "tests/codegen/layers.h"

namespace braze::codegen {
namespace {

void add_layers(ir::Graph& graph) {
  add_matmul(graph, 1000, 512, 300, /*transposed=*/false);
  add_matmul(graph, 700, 256, 1024, /*transposed=*/true);
  add_matmul(graph, 64, 64, 40000, /*transposed=*/true);
  add_convolution(graph, 1, 128, 28, 3);
  add_convolution(graph, 32, 64, 16, 5);
}

struct Processor {
  const char* triple;
  const char* name;
  const char* multiply_add;
  const char* stack_access;
  int fewest_sums;
};

std::string assembly_for(const Processor& processor) {
  const Machine machine = Machine::foreign(processor.triple, processor.name, 4);
  ir::Graph graph;
  add_layers(graph);
  mlir::ModuleOp module = graph.module();
  passes::FuncOp function = *module.getOps<passes::FuncOp>().begin();
  for (const passes::Pass& pass : passes::pipeline()) pass.run(function, machine.target());
  return print_kernels(llvm::to_vector(function.getOps<ir::KernelOp>()), machine, CodeForm::Assembly);
}

class Targets : public testing::TestWithParam<Processor> {};

TEST_P(Targets, TilesStayInRegisters) {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  const std::regex multiply_add(GetParam().multiply_add);
  const std::regex stack_access(GetParam().stack_access);
  std::istringstream lines(assembly_for(GetParam()));
  std::string function;
  std::string label;
  int sums = 0;
  int most_sums = 0;
  std::string spill;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(':')) {
      (line.starts_with(".L") ? label : function) = line.substr(0, line.size() - 1);
      sums = 0;
      spill.clear();
    } else if (function.find("_tile") != std::string::npos) {
      sums += std::regex_search(line, multiply_add) ? 1 : 0;
      if (std::regex_search(line, stack_access)) spill = line;
      // A jump back to the last label closes an inner loop.
      if (label.empty() || !line.ends_with(label) || sums == 0) continue;
      EXPECT_EQ(spill, "") << function;
      most_sums = std::max(most_sums, sums);
    }
  }
  EXPECT_GE(most_sums, GetParam().fewest_sums);
}

INSTANTIATE_TEST_SUITE_P(, Targets,
                         testing::Values(Processor{"x86_64-linux-gnu", "haswell", "vfmadd.*ymm", "rsp", 12},
                                         Processor{"x86_64-linux-gnu", "znver3", "vfmadd.*ymm", "rsp", 12},
                                         Processor{"x86_64-linux-gnu", "sapphirerapids", "vfmadd.*zmm", "rsp",
                                                   24},
                                         Processor{"x86_64-linux-gnu", "znver5", "vfmadd.*zmm", "rsp", 24},
                                         Processor{"aarch64-linux-gnu", "neoverse-n1", "fmla", "\\[sp", 24},
                                         Processor{"aarch64-linux-gnu", "neoverse-v2", "fmla", "\\[sp", 24}));

TEST(Threads, EachOfSixtyFourGetsSeveralTasks) {
  ir::Graph graph;
  add_layers(graph);
  const Compilation compilation = compile(graph, {.threads = 64});
  int contractions = 0;
  for (const auto [step, summary] : llvm::zip(compilation.program.steps, compilation.steps)) {
    if (summary.name.find("contraction") == std::string::npos) continue;
    ++contractions;
    EXPECT_TRUE(step.parallel && step.tasks >= 128) << summary.name << ": " << step.tasks;
  }
  EXPECT_GE(contractions, 5);
}

}  // namespace
}  // namespace braze::codegen
