// Tuning keeps whichever choice is fastest, so every one has to be right.
#include "ir/knobs.h"

#include <random>

#include <gmock/gmock.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "codegen/compile.h"
#include "tests/codegen/layers.h"

namespace braze::codegen {
namespace {

/// All arguments after a run on seeded numbers.
std::vector<std::vector<float>> run_with(const ir::Knobs& knobs) {
  ir::Graph graph;
  add_matmul(graph, 203, 150, 530, /*transposed=*/false);
  add_matmul(graph, 131, 90, 600, /*transposed=*/true);
  add_matmul(graph, 70, 200, 9, /*transposed=*/true);
  add_convolution(graph, 1, 48, 13, 3);
  add_convolution(graph, 17, 32, 6, 3);
  mlir::func::FuncOp function = *graph.module().getOps<mlir::func::FuncOp>().begin();
  for (ir::ContractOp op : function.getOps<ir::ContractOp>()) op.setKnobs(llvm::ArrayRef(knobs));

  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::vector<float>> buffers;
  std::vector<void*> arguments;
  for (const mlir::Value argument : function.getArguments()) {
    std::vector<float>& buffer = buffers.emplace_back(ir::size_of(argument).pinned());
    std::ranges::generate(buffer, [&] { return std::uniform_real_distribution(-0.25F, 0.25F)(random); });
    arguments.push_back(buffer.data());
  }
  const runtime::Program program = compile(graph, {.threads = 2}).program;
  runtime::Arena prepared;
  runtime::Arena arena;
  runtime::add_prepared_arguments(program, prepared, arguments);
  runtime::prepare(program, arguments, std::vector<bool>(arguments.size(), true), {});
  runtime::execute(program, arguments, arena, {});
  return buffers;
}

TEST(Knobs, AnySettingGivesTheSameResults) {
  const std::array<ir::Dims, ir::kKnobCount> settings = {
      {{1, 2, 4}, {0, 1}, {0, 2, 3, 4}, {0, 1}, {0, 1}, {0, 128, 256}, {0, 24, 72, 768}, {1, 2, 4}, {0, 1}}};
  const std::vector<std::vector<float>> want = run_with({1});
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 14; ++trial) {
    ir::Knobs knobs{};
    for (auto [knob, values] : llvm::zip(knobs, settings)) knob = values[random() % values.size()];
    for (const auto [got, wanted] : llvm::zip(run_with(knobs), want)) {
      ASSERT_TRUE(std::ranges::equal(got, wanted, [](float a, float b) { return std::abs(a - b) < 2e-5; }))
          << testing::PrintToString(knobs);
    }
  }
}

}  // namespace
}  // namespace braze::codegen
