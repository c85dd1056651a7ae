#include <deque>

#include "codegen/cuda/compile.h"
#include "codegen/library/coverage.h"
#include "codegen/library/embedded.h"
#include "codegen/library/image_writer.h"
#include "codegen/library/linker.h"
#include "codegen/library/summary.h"
#include "codegen/stages.h"
#include "runtime/library/features.h"
#include "runtime/sizes.h"

namespace braze::codegen {
namespace {

Rehearsal rehearse(Package& package, runtime::Host host) {
  const runtime::Interface& interface = package.interface;
  const auto scratch = std::make_shared<std::deque<std::string>>();
  std::array<std::vector<char*>, 3> starts;
  auto& [inputs, outputs, blocks] = starts;
  package.example_inputs.resize(interface.inputs.size());
  for (auto [example, type] : llvm::zip(package.example_inputs, interface.inputs)) {
    example.resize(type.bytes());
    inputs.push_back(example.data());
  }
  for (const runtime::TensorType& type : interface.outputs)
    outputs.push_back(scratch->emplace_back(type.bytes(), 0).data());
  for (auto [contents, block] : llvm::zip(package.blocks, interface.blocks))
    blocks.push_back((block.is_written ? scratch->emplace_back(contents) : contents).data());
  std::vector<void*> arguments;
  arguments.reserve(interface.arguments.size());
  for (const auto [kind, number, offset] : interface.arguments)
    arguments.push_back(starts[static_cast<size_t>(kind)][number] + offset);
  host.call = [](int64_t, std::span<void* const>) {};
  return {std::move(arguments), std::move(host), [&package, scratch, copies = blocks] {
            for (const auto [contents, copy] : llvm::zip(package.blocks, copies)) {
              if (copy != contents.data()) llvm::copy(contents, copy);
            }
          }};
}

void require_runs_here(const std::vector<std::string>& features) {
  if (const std::string_view missing = runtime::first_missing(features); !missing.empty())
    throw std::invalid_argument("max-autotune has to run the code, but this processor lacks " +
                                std::string(missing) + ". Use another mode, or compile on the target.");
}

class Build {
 public:
  Build(Package& package, const LibraryOptions& options) : package_(package), options_(options) {
    if (options.product == Product::SharedLibrary || options.product == Product::Object) linker_.emplace();
  }

  std::string for_processor() const {
    const Product product = options_.product;
    const Machine machine = Machine::deployed(options_.target, options_.compile.threads);
    if (product == Product::Ptx)
      throw std::invalid_argument("PTX is for GPUs. Add --target cuda:sm_80 or cuda:sm_90.");
    CompileOptions compile = options_.compile;
    compile.reuses_kernels = !linker_;
    if (!package_.variants.empty()) return with_dynamic_sizes(machine, compile);
    compile.tuning.rehearse = [&] { return rehearse(package_, options_.host); };
    if (compile.tuning.seconds > 0) require_runs_here(machine.optional_features());
    const Stages stages(package_.graph->module(), machine, compile);
    if (product == Product::LlvmIr) return print_kernels(stages.kernels(), machine, CodeForm::LlvmIr);
    if (product == Product::Assembly) return print_kernels(stages.kernels(), machine, CodeForm::Assembly);

    const LoadedKernels loaded = stages.load();
    Compilation compiled = stages.finish(loaded);
    const runtime::Program& program = compiled.program;
    return finish({machine.optional_features(), compiled.kernels, compiled.steps, program.prepared_bytes,
                   program.arena_size(static_cast<int>(compile.threads))},
                  std::span(&compiled.program, 1), loaded, cpu_runtime_object());
  }

  std::string for_gpu(int64_t architecture) const {
    if (linker_ && cuda_runtime_object().empty())
      throw std::runtime_error(
          "this Braze was built without the CUDA toolkit, and so writes only PTX. Build it with CUDA 13 and "
          "cuDNN 9.");
    const Product product = options_.product;
    cuda::Options options{.architecture = architecture,
                          .precision = options_.precision,
                          .launches_graph = options_.launches_graph,
                          .stops_at_llvm = product == Product::LlvmIr};
    for (const runtime::Source& source : package_.interface.arguments)
      options.alignments.push_back(std::gcd(runtime::cuda::kWidestAccess, source.offset));
    cuda::Compilation compiled = cuda::compile(*package_.graph, options, options_.compile);
    runtime::cuda::Program& program = compiled.program;
    if (!linker_ && product != Product::Summary) return program.ptx;
    return finish({{},
                   compiled.kernels,
                   compiled.steps,
                   compiled.prepared_bytes,
                   program.arena_bytes - compiled.prepared_bytes},
                  std::span(&program, 1), {}, cuda_runtime_object());
  }

 private:
  /// The figures are those of the first variant, at its hints.
  std::string with_dynamic_sizes(const Machine& machine, CompileOptions compile) const {
    compile.tuning.seconds = 0;
    Figures figures{machine.optional_features()};
    std::vector<runtime::Program> programs;
    LoadedKernels all;
    for (auto [symbolic, variant] : llvm::zip(package_.variants, package_.interface.variants)) {
      const ir::SizeScope scope(symbolic.hints, &symbolic.conditions);
      compile.kernel_prefix = "variant" + std::to_string(programs.size()) + "_kernel";
      Compilation compiled;
      with_diagnostics(*symbolic.graph->module().getContext(), [&, &graph = *symbolic.graph] {
        const Stages stages(graph.module(), machine, compile);
        const LoadedKernels loaded = stages.load();
        compiled = stages.finish(loaded);
        llvm::append_range(all.kernels, loaded.kernels);
      });
      write_formulas(symbolic, variant);
      if (programs.empty()) {
        figures = {figures.features, compiled.kernels, compiled.steps, compiled.program.prepared_bytes,
                   runtime::with_sizes(compiled.program, symbolic.hints)
                       .arena_size(static_cast<int>(compile.threads))};
      }
      programs.push_back(std::move(compiled.program));
    }
    require_coverage(package_.interface, package_.variants.front().hints);
    return finish(figures, std::span(programs), all, cpu_runtime_object());
  }

  template <typename Program>
  std::string finish(const Figures& figures, std::span<Program> programs, const LoadedKernels& loaded,
                     std::string_view runtime) const {
    std::string summary = write_summary(package_, options_, figures);
    if (!linker_) return summary;
    runtime::Contents contents{figures.features, package_.interface};
    ImageWriter writer(loaded);
    runtime::transfer(writer, contents);
    for (Program& program : programs) runtime::transfer(writer, program);
    const llvm::SmallString<0> image = writer.finish(package_.blocks, summary, Machine("", 1));
    llvm::SetVector<const LoadedObject*> distinct;
    std::vector<std::string_view> objects = {image.str(), runtime};
    for (const auto& kernel : loaded.kernels) {
      if (distinct.insert(kernel->object.get())) objects.push_back(kernel->object->bytes());
    }
    std::string object = linker_->merge(objects, options_.name, !package_.interface.sizes.empty());
    return options_.product == Product::Object ? std::move(object) : linker_->link_shared(object);
  }

  Package& package_;
  const LibraryOptions& options_;
  std::optional<Linker> linker_;
};

std::string generate(Package& package, const LibraryOptions& options) {
  const bool is_plain_code = options.product == Product::SharedLibrary ||
                             options.product == Product::Object || options.product == Product::Summary;
  if (!package.interface.sizes.empty() && (!is_plain_code || options.target.starts_with("cuda")))
    throw std::invalid_argument(
        "dynamic sizes are only for a CPU's library or object file. Fix the shapes, as with --input.");
  if (options.product == Product::Mlir) return print_package(package);
  const Build build(package, options);
  if (!options.target.starts_with("cuda")) return build.for_processor();
  if (options.target != "cuda:sm_80" && options.target != "cuda:sm_90")
    throw std::invalid_argument("'" + options.target +
                                "' is not a target. For a GPU, use cuda:sm_80 or cuda:sm_90.");
  return build.for_gpu(options.target == "cuda:sm_80" ? 80 : 90);
}

}  // namespace

std::string build_library(Package& package, const LibraryOptions& options) {
  if (!package.obstacles.empty() && options.product != Product::Summary) {
    const size_t others = package.obstacles.size() - 1;
    throw std::runtime_error(
        package.obstacles.front() +
        (others > 0 ? " (" + std::to_string(others) + " more; `braze inspect` lists those of a file.)" : ""));
  }
  std::string result;
  with_diagnostics(*package.graph->module().getContext(), [&] { result = generate(package, options); });
  return result;
}

}  // namespace braze::codegen
