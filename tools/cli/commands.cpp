#include "tools/cli/commands.h"

#include <charconv>

#include <braze/braze.h>

#include "frontend/export/export.h"
#include "frontend/export/output_file.h"
#include "frontend/measure/measure.h"
#include "frontend/measure/table.h"
#include "tools/cli/given_inputs.h"
#include "tools/cli/model_file.h"
#include "tools/cli/summary.h"
#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

using codegen::Product;
using internal::OutputFile;

/// The grad mode and the threads for a command.
class Setting {
 public:
  explicit Setting(const Arguments& arguments) {
    at::manual_seed(0);
    if (arguments.threads > 0) at::set_num_threads(arguments.threads);
  }

 private:
  at::NoGradGuard no_grad_;
};

std::vector<Mode> modes_of(const Arguments& arguments) {
  std::vector<Mode> modes;
  for (const std::string& name : arguments.modes) {
    const auto mode =
        static_cast<Mode>(std::ranges::find(internal::kModeNames, name) - internal::kModeNames.begin());
    if (std::ranges::find(modes, mode) == modes.end()) modes.push_back(mode);
  }
  return modes;
}

Mode mode_of(const Arguments& arguments) {
  return arguments.modes.empty() ? Mode::Default : modes_of(arguments).back();
}

void require_distinct(const Path& output, const Arguments& arguments) {
  for (const Path source : {arguments.file, arguments.weights}) {
    std::error_code error;
    if (std::filesystem::equivalent(output, source, error))
      fail("the output would replace '", source.string(), "'. Name another file.");
  }
}

internal::ExportSource source_of(const Arguments& arguments, Unfixed unfixed) {
  if (recognise(arguments.file) != FileKind::Mlir)
    return open_model(arguments.file, arguments.inputs, unfixed);
  if (!arguments.inputs.empty()) fail("a .mlir file carries all of its shapes. Leave out --input.");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string text = read_file(arguments.file);
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

at::Tensor input_for(const TensorSpec& spec, const std::string& given) {
  if (given.empty())
    fail("input '", spec.name, "' is missing. Pass a .npy file of ", type_text(spec.dtype, spec.shape),
         " with --input.");
  double number = 0;
  const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), number);
  if (spec.shape.empty() && c10::isFloatingType(spec.dtype) && error == std::errc() && *end == 0)
    return at::scalar_tensor(number, spec.dtype);
  const at::Tensor tensor = read_npy(given);
  return spec.dtype == c10::kBFloat16 && tensor.scalar_type() == c10::kFloat ? tensor.to(spec.dtype) : tensor;
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

void compile(const Arguments& arguments) {
  static const std::map<std::string, Product> kProducts = {
      {"so", Product::SharedLibrary}, {"obj", Product::Object},   {"mlir", Product::Mlir},
      {"llvm", Product::LlvmIr},      {"asm", Product::Assembly}, {"ptx", Product::Ptx}};
  const Setting setting(arguments);
  require_distinct(arguments.outputs.front(), arguments);
  about(arguments.file, [&] {
    internal::export_as(kProducts.at(arguments.emit), source_of(arguments, Unfixed::KeepDynamic),
                        arguments.outputs.front(),
                        {.mode = mode_of(arguments), .target = arguments.target, .name = arguments.name});
  });
}

void run(const Arguments& arguments) {
  const Setting setting(arguments);
  about(arguments.file, [&] {
    if (recognise(arguments.file) != FileKind::Library)
      fail("this is no compiled library. Make one of it with `braze compile`.");
  });
  const Library library(arguments.file);
  const std::vector<TensorSpec> results = library.outputs();
  if (arguments.outputs.size() > results.size())
    fail("there are ", arguments.outputs.size(), " of -o, but the library has ", results.size(),
         " outputs. Give at most one for each.");
  std::deque<OutputFile> files;
  std::set<Path> distinct;
  for (const std::string& path : arguments.outputs) {
    require_distinct(path, arguments);
    files.emplace_back(path);
    if (!distinct.insert(std::filesystem::absolute(path).lexically_normal()).second &&
        !path.starts_with("/dev/"))
      fail("two outputs would go to '", path, "'. Name a file for each.");
  }
  if (!arguments.weights.empty())
    library.set_state(about(arguments.weights, [&] { return read_weights(arguments.weights); }));

  const std::vector<TensorSpec> specs = library.inputs();
  std::vector<std::string> names;
  std::ranges::transform(specs, std::back_inserter(names), &TensorSpec::name);
  std::vector<at::Tensor> inputs;
  std::ranges::transform(specs, assign_inputs(arguments.inputs, names), std::back_inserter(inputs),
                         input_for);
  const std::vector<at::Tensor> outputs = library.run(inputs);
  for (size_t i = 0; i < files.size(); ++i) files[i].write(format_npy(outputs[i]));
  for (OutputFile& file : files) file.commit();
  for (size_t i = files.size(); i < outputs.size(); ++i) {
    constexpr int64_t kShown = 8;
    const at::Tensor first = outputs[i].flatten().slice(0, 0, kShown).to(c10::kDouble);
    std::cout << printable(results[i].name) << ": " << type_text(results[i].dtype, outputs[i].sizes()) << ' '
              << c10::Join(" ", std::span(first.const_data_ptr<double>(), first.numel()))
              << (outputs[i].numel() > kShown ? " ...\n" : "\n");
  }
}

void inspect(const Arguments& arguments) {
  const Setting setting(arguments);
  std::cout << about(arguments.file, [&] {
    const bool is_library = recognise(arguments.file) == FileKind::Library;
    if (is_library && !arguments.inputs.empty()) fail("a library's shapes are fixed. Leave out --input.");
    return format_summary(is_library ? internal::summarize_library(arguments.file)
                                     : internal::summarize(source_of(arguments, Unfixed::UseExample)),
                          arguments.json);
  });
}

void bench(const Arguments& arguments) {
  const Setting setting(arguments);
  CompareOptions options{.rounds = arguments.rounds};
  if (!arguments.modes.empty()) options.modes = modes_of(arguments);
  const Comparison comparison = about(arguments.file, [&] {
    return internal::compare_subject(open_model(arguments.file, arguments.inputs, Unfixed::Refuse), options);
  });
  std::cout << (arguments.json ? comparison.json() + '\n' : comparison.text());
}

void profile(const Arguments& arguments) {
  const Setting setting(arguments);
  if (!arguments.trace.empty()) {
    require_distinct(arguments.trace, arguments);
    const OutputFile checked(arguments.trace);
  }
  const Profile result = about(arguments.file, [&] {
    return internal::profile_subject(open_model(arguments.file, arguments.inputs, Unfixed::Refuse),
                                     {.mode = mode_of(arguments), .calls = arguments.calls});
  });
  if (!arguments.trace.empty()) result.save_trace(arguments.trace);
  std::cout << (arguments.json ? result.json() + '\n' : result.text());
}

}  // namespace braze::cli
