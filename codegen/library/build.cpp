#include <deque>

#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/LEB128.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include "codegen/library/linker.h"
#include "codegen/library/summary.h"
#include "codegen/stages.h"
#include "runtime/library/features.h"
#include "runtime/library/image.h"

namespace braze::codegen {
namespace {

using runtime::Source;

/// An object file that defines runtime::Image, and has the summary in a section of its own.
class ImageWriter {
 public:
  explicit ImageWriter(const LoadedKernels& loaded) {
    numbers_[nullptr] = 0;
    for (const auto& kernel : loaded.kernels) {
      for (const auto [phase, function] : llvm::zip(kernel->plan.phases, kernel->functions)) {
        if (!numbers_.try_emplace(function, kernels_.size()).second) continue;
        kernels_.push_back(
            llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context_), false),
                                   llvm::Function::ExternalLinkage, phase.symbol, module_));
      }
    }
  }

  void operator()(int64_t number) { llvm::encodeULEB128(number, contents_); }
  void operator()(runtime::KernelFunction kernel) { (*this)(numbers_.at(kernel)); }

  llvm::SmallString<0> finish(const std::vector<std::string>& blocks, llvm::StringRef summary,
                              const Machine& machine) {
    const std::unique_ptr<llvm::TargetMachine> target = machine.create_target_machine();
    module_.setTargetTriple(target->getTargetTriple());
    module_.setDataLayout(target->createDataLayout());
    llvm::SmallVector<llvm::Constant*> addresses;
    for (const std::string& block : blocks) {
      llvm::GlobalVariable* variable = add_bytes(block);
      variable->setAlignment(llvm::Align(64));
      // Far from the code, where weights may pass 2 GiB.
      variable->setCodeModel(llvm::CodeModel::Large);
      addresses.push_back(variable);
    }
    llvm::GlobalVariable* image =
        add_table({add_bytes(contents_.str()), add_table(kernels_), add_table(addresses)});
    image->setName("braze_image");
    image->setLinkage(llvm::GlobalValue::ExternalLinkage);
    llvm::GlobalVariable* text = add_bytes(summary);
    text->setSection(kSummarySection);
    llvm::appendToUsed(module_, text);
    return emit_code(module_, *target, CodeForm::Object);
  }

 private:
  llvm::GlobalVariable* add(llvm::Constant* value) {
    return new llvm::GlobalVariable(module_, value->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }
  llvm::GlobalVariable* add_bytes(llvm::StringRef bytes) {
    return add(llvm::ConstantDataArray::getString(context_, bytes, /*AddNull=*/false));
  }
  llvm::GlobalVariable* add_table(llvm::ArrayRef<llvm::Constant*> pointers) {
    return add(llvm::ConstantArray::get(llvm::ArrayType::get(pointer_, pointers.size()), pointers));
  }

  llvm::LLVMContext context_;
  llvm::Module module_{"image", context_};
  llvm::PointerType* pointer_ = llvm::PointerType::getUnqual(context_);
  llvm::SmallVector<llvm::Constant*> kernels_{llvm::ConstantPointerNull::get(pointer_)};
  std::unordered_map<runtime::KernelFunction, int64_t> numbers_;
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream contents_{bytes_};
};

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
  for (const auto& [feature, present] : runtime::optional_features()) {
    if (present || !llvm::is_contained(features, feature)) continue;
    throw std::invalid_argument("max-autotune has to run the code, but this processor lacks " +
                                std::string(feature) + ". Use another mode, or compile on the target.");
  }
}

std::string generate(Package& package, const LibraryOptions& options) {
  const Product product = options.product;
  const Machine machine = Machine::deployed(options.target, options.compile.threads);
  if (product == Product::Mlir) return print_package(package);
  std::optional<Linker> linker;
  if (product == Product::SharedLibrary || product == Product::Object) linker.emplace();

  CompileOptions compile = options.compile;
  compile.reuses_kernels = !linker;
  compile.tuning.rehearse = [&] { return rehearse(package, options.host); };
  if (compile.tuning.seconds > 0) require_runs_here(machine.optional_features());
  const Stages stages(package.graph->module(), machine, compile);
  if (product == Product::LlvmIr) return print_kernels(stages.kernels(), machine, CodeForm::LlvmIr);
  if (product == Product::Assembly) return print_kernels(stages.kernels(), machine, CodeForm::Assembly);

  const LoadedKernels loaded = stages.load();
  const Compilation compilation = stages.finish(loaded);
  runtime::Contents contents{machine.optional_features(), package.interface, compilation.program};
  std::string summary = write_summary(package, compilation, options, contents.features);
  if (!linker) return summary;

  ImageWriter writer(loaded);
  transfer(writer, contents);
  const llvm::SmallString<0> image = writer.finish(package.blocks, summary, machine);
  llvm::SetVector<const LoadedObject*> distinct;
  std::vector<std::string_view> objects = {image.str()};
  for (const auto& kernel : loaded.kernels) {
    if (distinct.insert(kernel->object.get())) objects.push_back(kernel->object->bytes());
  }
  std::string object = linker->merge(objects, options.name);
  return product == Product::Object ? std::move(object) : linker->link_shared(object);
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
