#include "codegen/library/summary.h"

#include <llvm/Object/ELF.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>

namespace braze::codegen {
namespace {

namespace json = llvm::json;

constexpr size_t kMaxSummaryBytes = 64 << 20;

json::Value text(llvm::StringRef value) { return json::isUTF8(value) ? value.str() : json::fixUTF8(value); }

json::Value describe(const runtime::TensorType& tensor) {
  return json::Object{{"name", text(tensor.name)},
                      {"dtype", llvm::StringRef(runtime::kTypeNames[tensor.dtype])},
                      {"shape", tensor.shape}};
}

template <typename Items, typename Describe>
json::Array list(const Items& items, const Describe& describe_item) {
  return json::Array(llvm::map_range(items, describe_item));
}

template <typename T>
T unless_damaged(llvm::Expected<T> result) {
  if (result) return std::move(*result);
  llvm::consumeError(result.takeError());
  throw std::runtime_error("the library is truncated or damaged. Copy or compile it again.");
}

}  // namespace

std::string write_summary(const Package& package, const LibraryOptions& options, const Figures& figures) {
  const runtime::Interface& interface = package.interface;
  int64_t state_bytes = 0;
  for (const runtime::Block& block : interface.blocks) state_bytes += block.bytes;
  json::Object summary{
      {"format", interface.format()},
      {"name", options.name},
      {"target", options.target},
      {"features", figures.features},
      {"threads", options.compile.threads},
      {"inputs", list(interface.inputs, describe)},
      {"outputs", list(interface.outputs, describe)},
      {"state", list(llvm::make_filter_range(interface.state, std::mem_fn(&runtime::StateTensor::is_listed)),
                     [](const runtime::StateTensor& tensor) { return describe(tensor.type); })},
      {"kernels", figures.kernels},
      {"steps", list(figures.steps, [](const StepSummary& step) { return text(step.text()); })},
      {"state_bytes", state_bytes},
      {"prepared_bytes", figures.prepared_bytes},
      {"temporary_bytes", figures.temporary_bytes},
      {"fallbacks", list(package.obstacles, text)}};
  if (!interface.dims.empty()) {
    summary["dynamic_dims"] = list(interface.dims, [&](const runtime::DynamicDim& dim) -> json::Value {
      const runtime::DynamicSize& size = interface.sizes[dim.size];
      return json::Object{{"input", text(interface.inputs[dim.input].name)},
                          {"dim", dim.dim},
                          {"size", text(size.name)},
                          {"lowest", (dim.scale * size.lowest) + dim.offset},
                          {"highest", (dim.scale * size.highest) + dim.offset},
                          {"step", dim.scale}};
    });
  }
  std::string result;
  llvm::raw_string_ostream(result) << json::Value(std::move(summary));
  return result;
}

std::string read_summary(const std::string& path) {
  const auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file) throw std::runtime_error(file.getError().message() + ". Check the path.");
  const llvm::StringRef bytes = (*file)->getBuffer();
  if (!bytes.starts_with("\177ELF\2\1"))
    throw std::runtime_error("this is no compiled library. Make one with `braze compile` or an export.");
  const auto elf = unless_damaged(llvm::object::ELF64LEFile::create(bytes));
  // The loader would map a segment that the file lacks, and crash on it.
  for (const auto& segment : unless_damaged(elf.program_headers()))
    std::ignore = unless_damaged(elf.getSegmentContents(segment));
  for (const auto& section : unless_damaged(elf.sections())) {
    if (unless_damaged(elf.getSectionName(section)) != kSummarySection || section.sh_size > kMaxSummaryBytes)
      continue;
    const llvm::ArrayRef<uint8_t> contents = unless_damaged(elf.getSectionContents(section));
    return {contents.begin(), contents.end()};
  }
  throw std::runtime_error("this library is not from Braze. Make one with `braze compile` or an export.");
}

}  // namespace braze::codegen
