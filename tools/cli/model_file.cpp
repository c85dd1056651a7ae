#include "tools/cli/model_file.h"

#include <braze/internal/examples.h>
#include <torch/script.h>

#include "tools/cli/given_inputs.h"
#include "tools/cli/pt2/contents.h"
#include "tools/cli/pt2/program.h"
#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

using internal::NamedTensors;
using internal::Subject;

constexpr size_t kHeadBytes = 1 << 16;
constexpr const char* kSaveTheModel =
    " Save the model with torch.export.save(torch.export.export(model, inputs), path).";
constexpr const char* kPickle =
    "this is a state_dict or another pickle from torch.save, which holds no graph.";

FileKind recognise_archive(const Path& path) {
  const Archive archive(path);
  if (is_export(archive)) return FileKind::Export;
  if (archive.has("constants.pkl")) return FileKind::TorchScript;
  fail(archive.has("data.pkl") ? kPickle : "this zip file holds no model.", kSaveTheModel);
}

/// A protocol buffer that starts with a small version number, and goes on with another of ModelProto's
/// fields.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == 8 && head[1] > 0 && head[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(head[2]) != std::string_view::npos;
}

bool is_mlir(const std::string& text) {
  return text.find("func.func") != std::string::npos || text.find("braze.library") != std::string::npos;
}

torch::jit::Module load_script(const Path& path) {
  try {
    torch::jit::Module module = torch::jit::load(path.string(), c10::Device(c10::kCPU));
    module.get_method("forward");
    return module;
  } catch (const std::exception& error) {
    fail("LibTorch cannot load this TorchScript file: ", cause_of(error), ".", kSaveTheModel);
  }
}

/// Keeps the model alive, and says what to do when it fails.
Subject finish(Subject subject, std::shared_ptr<void> model, const NamedTensors& inputs,
               std::vector<std::string> output_names) {
  subject.inputs = inputs;
  subject.call = [call = subject.call, model = std::move(model),
                  names = std::move(output_names)](const std::vector<at::Tensor>& tensors) {
    NamedTensors results;
    try {
      results = call(tensors);
    } catch (const Refusal&) {
      throw;
    } catch (const std::exception& error) {
      fail("the model fails on its inputs: ", cause_of(error),
           ". Check --input, which also takes a .npy file of valid values.");
    }
    for (size_t i = 0; names.size() == results.size() && i < names.size(); ++i) results[i].name = names[i];
    return results;
  };
  return subject;
}

Subject open_export(const Path& path, const std::vector<std::string>& given, Unfixed unfixed) {
  const auto program = std::make_shared<ExportedProgram>(Archive(path), given, unfixed);
  Subject subject =
      subject_of(internal::callee_of(*program, internal::tensors_of(program->inputs.examples), {}));
  subject.sizes = program->inputs.sizes;
  subject.dims = program->inputs.dims;
  subject.holdings = [program] { return program->holdings; };
  return finish(subject, program, program->inputs.examples, program->output_names);
}

Subject open_script(const Path& path, const std::vector<std::string>& given) {
  const auto module = std::make_shared<torch::jit::Module>(load_script(path));
  const c10::FunctionSchema schema = module->get_method("forward").function().getSchema();
  const c10::ArrayRef<c10::Argument> parameters = c10::ArrayRef(schema.arguments()).slice(1);
  std::vector<std::string> names;
  for (const c10::Argument& parameter : parameters) names.push_back(parameter.name());
  const std::vector<std::string> assigned = assign_inputs(given, names);
  NamedTensors inputs;
  std::vector<c10::IValue> arguments;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<c10::IValue>& usual = parameters[i].default_value();
    if (assigned[i].empty() && usual && !usual->isTensor()) {
      arguments.push_back(*usual);
    } else if (!c10::TensorType::get()->isSubtypeOf(*parameters[i].type())) {
      fail("input '", names[i], "' is no tensor. Export the model from Python, with braze.export.");
    } else if (assigned[i].empty()) {
      fail("a TorchScript file carries no shapes. Give that of input '", names[i],
           "', as in --input 'f32[1,3,224,224]'.");
    } else {
      arguments.emplace_back(inputs.emplace_back(names[i], parse_input(assigned[i])).tensor);
    }
  }
  return finish(subject_of(internal::callee_of(*module, arguments, {})), module, inputs, {});
}

}  // namespace

FileKind recognise(const Path& path) {
  std::error_code error;
  if (std::filesystem::is_other(std::filesystem::status(path, error)))
    fail("this is a pipe or a device. Pass a file.");
  const std::string head = read_file(path, kHeadBytes);
  if (head.empty()) fail("the file is empty. Save or copy it again.");
  // This goes first: it starts with a length, which may look like the signature of any other kind.
  if (head.size() > 8 && head[8] == '{' && head[7] == 0) return FileKind::Safetensors;
  if (head.starts_with("PK")) return recognise_archive(path);
  if (head.starts_with("\177ELF")) return FileKind::Library;
  if (head.starts_with("\x80")) fail(kPickle, kSaveTheModel);
  if (head.starts_with("\x93NUMPY")) fail("this is a .npy array, not a model. Pass it with --input.");
  if (is_onnx(head)) fail("this is an ONNX file, which Braze does not read.", kSaveTheModel);
  if (head.starts_with("version https://git-lfs"))
    fail("this is only a Git LFS pointer. Fetch the file with `git lfs pull`.");
  if (is_mlir(head) || (head.find('\0') == std::string::npos && is_mlir(read_file(path, kMaxJsonBytes))))
    return FileKind::Mlir;
  fail("this is no .pt2, TorchScript or UTF-8 .mlir file, and no library.", kSaveTheModel);
}

Subject open_model(const Path& path, const std::vector<std::string>& given_inputs, Unfixed unfixed) {
  const FileKind kind = recognise(path);
  if (kind == FileKind::Export) return open_export(path, given_inputs, unfixed);
  if (kind == FileKind::TorchScript) return open_script(path, given_inputs);
  if (kind == FileKind::Safetensors) fail("this is a safetensors file, which holds no graph.", kSaveTheModel);
  fail(kind == FileKind::Mlir ? "a .mlir file has no eager form" : "this is a compiled library",
       ". Pass the .pt2 or TorchScript file that it was made from.");
}

std::map<std::string, at::Tensor> read_weights(const Path& path) {
  const FileKind kind = recognise(path);
  if (kind == FileKind::Safetensors) return parse_safetensors(read_file(path));
  const NamedTensors tensors = kind == FileKind::TorchScript
                                   ? internal::subject_of({.watch = {load_script(path)}}).holdings().tensors
                                   : open_model(path, {}, Unfixed::UseExample).holdings().tensors;
  std::map<std::string, at::Tensor> weights;
  for (const auto& [name, tensor] : tensors) weights[name] = tensor;
  return weights;
}

}  // namespace braze::cli
