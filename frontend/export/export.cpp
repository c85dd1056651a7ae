#include "frontend/export/export.h"

#include <dlfcn.h>
#include <fstream>

#include "frontend/export/output_file.h"
#include "frontend/export/package.h"
#include "frontend/support/fork.h"
#include "frontend/support/interpreter.h"
#include "frontend/support/settings.h"
#include "frontend/support/switches.h"
#include "frontend/support/threads.h"

namespace braze::internal {
namespace {

namespace fs = std::filesystem;
using codegen::Product;

constexpr int kMaxThreads = 1024;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_name_part(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

/// Such as "timer", whose timer_create would take the place of the C library's.
bool is_taken(const std::string& name) {
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  return libc != nullptr &&
         std::ranges::any_of(std::array{"_create", "_destroy", "_error", "_read", "_write"},
                             [&](const char* end) { return dlsym(libc, (name + end).c_str()) != nullptr; });
}

std::string choose_name(const std::string& given, const fs::path& path) {
  if (!given.empty()) {
    if (is_letter(given.front()) && std::ranges::all_of(given, is_name_part) && !is_taken(given))
      return given;
    throw std::invalid_argument(
        "'" + given +
        "' cannot start the names of C functions. Use letters, digits and underscores, "
        "in a name that the C library does not use.");
  }
  std::string name = path.stem();
  if (name.starts_with("lib") && name.size() > 3 && name != "library") name.erase(0, 3);
  std::ranges::replace_if(name, std::not_fn(is_name_part), '_');
  return !name.empty() && is_letter(name.front()) && !is_taken(name) ? name : "model_" + name;
}

fs::path header_beside(const fs::path& path) {
  fs::path header = fs::path(path).replace_extension(".h");
  if (header == path)
    throw std::invalid_argument("'" + path.string() +
                                "' is the name of the library's header. Give the library another.");
  std::ifstream old(header);
  std::string first_line;
  if (std::getline(old, first_line) && !first_line.starts_with(codegen::kHeaderBanner)) {
    throw std::runtime_error("the header would replace '" + header.string() +
                             "', which is not from Braze. Move that file, or give the library another name.");
  }
  return header;
}

codegen::Package package_from(const ExportSource& source) {
  const auto* subject = std::get_if<Subject>(&source);
  return subject != nullptr ? package_of(*subject) : codegen::parse_package(std::get<std::string>(source));
}

codegen::LibraryOptions options_for(Product product, const std::string& name, const ExportOptions& options) {
  if (options.mode > Mode::MaxAutotune)
    throw std::invalid_argument("the mode is not one of braze::Mode. Use one that is.");
  if (options.threads < 0 || options.threads > kMaxThreads)
    throw std::invalid_argument(c10::str(options.threads, " threads are not possible. Pass 1 to ",
                                         kMaxThreads, ", or 0 for LibTorch's."));
  const runtime::Host host = libtorch_host();
  const Settings settings = Settings::from_environment(options.mode == Mode::MaxAutotune);
  return {product,
          name,
          options.target,
          settings.compile_options(options.threads > 0 ? options.threads : host.max_threads),
          host,
          options.mode != Mode::Default,
          GpuSwitches::current().precision};
}

std::string build(codegen::Package& package, const codegen::LibraryOptions& options) {
  const InterpreterUnlocked unlocked;
  const auto no_fork = delay_forks();
  return codegen::build_library(package, options);
}

}  // namespace

void export_as(Product product, const ExportSource& source, const fs::path& path,
               const ExportOptions& options) {
  const codegen::LibraryOptions library = options_for(product, choose_name(options.name, path), options);
  OutputFile file(path);
  std::optional<OutputFile> header;
  const bool is_file = !fs::exists(path) || fs::is_regular_file(path);
  if (is_file && (product == Product::SharedLibrary || product == Product::Object))
    header.emplace(header_beside(path));
  codegen::Package package = package_from(source);
  file.write(build(package, library), /*is_executable=*/product == Product::SharedLibrary);
  if (header) header->write(codegen::write_header(package.interface, library.name));
  file.commit();
  if (header) header->commit();
}

void export_subject(const Subject& subject, const fs::path& path, const ExportOptions& options) {
  try {
    export_as(Product::SharedLibrary, subject, path, options);
  } catch (const std::invalid_argument& error) {
    TORCH_CHECK_VALUE(false, "braze: ", error.what());
  }
}

std::string summarize(const ExportSource& source) {
  codegen::Package package = package_from(source);
  return build(package, options_for(Product::Summary, "", {}));
}

std::string summarize_library(const fs::path& path) { return codegen::read_summary(path); }

void export_callee(const Callee& callee, const fs::path& path, const ExportOptions& options) {
  export_subject(subject_of(callee), path, options);
}

}  // namespace braze::internal
