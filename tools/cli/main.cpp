// The braze command; docs/cli.md is its reference.
#include <CLI/CLI.hpp>
#include <iostream>

#include "tools/cli/commands.h"
#include "tools/cli/files.h"

namespace {

using braze::cli::Arguments;

constexpr int kFailure = 1;
constexpr int kMisuse = 2;
constexpr int kMaxThreads = 1024;
constexpr int kMaxRepeats = 1000000;

int report(std::string message, int status) {
  constexpr std::string_view kPrefix = "braze: ";
  if (const size_t repeated = message.find(kPrefix);
      repeated != std::string::npos && (repeated == 0 || message[repeated - 1] == ' '))
    message.erase(repeated, kPrefix.size());
  std::cerr << kPrefix << braze::cli::printable(message.substr(0, message.find_last_not_of('\n') + 1))
            << '\n';
  return status;
}

class Commands {
 public:
  /// One --input can take several values only after the file, or it would take that too.
  Commands(CLI::App& app, Arguments& arguments, bool file_comes_first)
      : app_(app), arguments_(arguments), file_comes_first_(file_comes_first) {
    constexpr const char* kExample =
        "An input's type, as in f32[1,3,224,224], or a .npy file; may start with NAME=";

    CLI::App& compile =
        add("compile", "Compile a model into a library that needs no LibTorch", braze::cli::compile);
    add_file(compile, "MODEL", "A .pt2, TorchScript or .mlir file", kExample);
    compile.add_option("-o,--output", arguments.outputs, "The file to write")
        ->required()
        ->expected(1)
        ->allow_extra_args(false);
    add_mode(compile, "max-autotune tunes for a CPU; reduce-overhead launches a CUDA graph")->expected(1);
    compile.add_option("--target", arguments.target, "The processors or GPUs that it must run on")
        ->check(CLI::IsMember({"host", "x86-64-v3", "x86-64-v4", "cuda:sm_80", "cuda:sm_90"}))
        ->capture_default_str();
    compile.add_option("--emit", arguments.emit, "What to write")
        ->check(CLI::IsMember({"so", "obj", "mlir", "llvm", "asm", "ptx"}))
        ->capture_default_str();
    compile.add_option("--name", arguments.name,
                       "The prefix of the C functions; by default, from the output's name");

    CLI::App& run = add("run", "Run a compiled library once", braze::cli::run);
    add_file(run, "LIBRARY", "A library from `braze compile` or an export",
             "A .npy file for each input; may start with NAME=");
    run.add_option("-o,--output", arguments.outputs, "A .npy file for each output; the others are printed")
        ->allow_extra_args(false);
    run.add_option("--weights", arguments.weights,
                   "A safetensors, .pt2 or TorchScript file with other weights");

    CLI::App& inspect =
        add("inspect", "List inputs, outputs, state, kernels, memory and fallbacks", braze::cli::inspect);
    add_file(inspect, "FILE", "A model or a compiled library", kExample);

    CLI::App& bench = add("bench", "Time eager against each mode", braze::cli::bench);
    add_file(bench, "MODEL", "A .pt2 or TorchScript file", kExample);
    add_mode(bench, "Only this mode; may be repeated");
    bench.add_option("--rounds", arguments.rounds, "How many turns each takes")
        ->check(CLI::Range(1, kMaxRepeats))
        ->capture_default_str();

    CLI::App& profile = add("profile", "Time each kernel", braze::cli::profile);
    add_file(profile, "MODEL", "A .pt2 or TorchScript file", kExample);
    add_mode(profile, "The mode to compile in")->expected(1);
    profile.add_option("--calls", arguments.calls, "How many calls to time")
        ->check(CLI::Range(1, kMaxRepeats))
        ->capture_default_str();
    profile.add_option("--trace", arguments.trace, "A file for a Chrome trace");

    for (CLI::App* command : {&inspect, &bench, &profile})
      command->add_flag("--json", arguments.json, "Print JSON");
  }

 private:
  CLI::App& add(const char* name, const char* summary, void (*perform)(const Arguments&)) {
    CLI::App& command = *app_.add_subcommand(name, summary);
    command.callback([perform, &arguments = arguments_] { perform(arguments); });
    command.add_option("--threads", arguments_.threads, "By default, one for each core")
        ->check(CLI::Range(1, kMaxThreads));
    return command;
  }

  void add_file(CLI::App& command, const char* name, const char* file_help, const char* input_help) {
    command.add_option(name, arguments_.file, file_help)->required();
    command.add_option("-i,--input", arguments_.inputs, input_help)->allow_extra_args(file_comes_first_);
  }

  CLI::Option* add_mode(CLI::App& command, const char* help) {
    return command.add_option("--mode", arguments_.modes, help)
        ->check(CLI::IsMember({"default", "reduce-overhead", "max-autotune"}))
        ->allow_extra_args(false);
  }

  CLI::App& app_;
  Arguments& arguments_;
  bool file_comes_first_;
};

int run(int argc, char** argv) {
  CLI::App app("Braze compiles PyTorch models ahead of time, runs them, and measures them.", "braze");
  app.set_version_flag("--version", "braze " BRAZE_VERSION);
  app.require_subcommand(0, 1);
  Arguments arguments;
  const Commands commands(app, arguments, argc > 2 && argv[2][0] != '-');
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    return report(error.what() + (". See `braze " + command + "--help`."), kMisuse);
  }
  if (app.get_subcommands().empty())
    return report("name a command: compile, run, inspect, bench or profile. See `braze --help`.", kMisuse);
  return std::cout.flush() ? 0 : report("cannot write to standard output. Check where it leads.", kFailure);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    return report(braze::cli::is_lack_of_memory(error)
                      ? "there is not enough memory. Free some, or use a smaller model or smaller inputs."
                      : braze::cli::message_of(error),
                  kFailure);
  }
}
