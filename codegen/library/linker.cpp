#include "codegen/library/linker.h"

#include <deque>

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ObjCopy/ConfigManager.h>
#include <llvm/ObjCopy/ObjCopy.h>
#include <llvm/Object/Binary.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>

#include "codegen/library_functions.h"

namespace braze::codegen {
namespace {

namespace fs = llvm::sys::fs;

constexpr const char* kEntryPoints[] = {"_create", "_destroy", "_error", "_inputs", "_outputs",
                                        "_state",  "_run",     "_read",  "_write"};

void check(llvm::Error error, const char* remedy = "") {
  if (error) throw std::runtime_error("linking failed: " + llvm::toString(std::move(error)) + "." + remedy);
}

std::string read_file(const std::string& path) {
  const auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  return file ? (*file)->getBuffer().str() : "";
}

std::string export_only_entry_points(const std::string& object, const std::string& name, bool is_dynamic) {
  namespace objcopy = llvm::objcopy;
  objcopy::ConfigManager config;
  std::deque<std::string> symbols;
  std::vector<const char*> functions(std::begin(kEntryPoints), std::end(kEntryPoints));
  if (is_dynamic) functions.push_back("_output_shape");
  for (const char* function : functions) {
    const std::string& generic = symbols.emplace_back(std::string("braze_library") + function);
    config.Common.SymbolsToRename[generic] = symbols.emplace_back(name + function);
    check(config.Common.SymbolsToKeepGlobal.addMatcher(
        objcopy::NameOrPattern::create(generic, objcopy::MatchStyle::Literal, nullptr)));
  }
  auto binary = llvm::object::createBinary(llvm::MemoryBufferRef(object, name));
  check(binary.takeError());
  std::string result;
  llvm::raw_string_ostream out(result);
  check(objcopy::executeObjcopyOnBinary(config, **binary, out));
  return result;
}

}  // namespace

Linker::Linker() {
  const std::string chosen = llvm::sys::Process::GetEnv("CC").value_or("");
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(chosen, words);
  const llvm::SmallVector<llvm::StringRef> usual = {"cc", "gcc", "clang"};
  for (const llvm::StringRef program : words.empty() ? usual : llvm::ArrayRef(words).take_front()) {
    const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(program);
    if (!path || !fs::can_execute(*path)) continue;
    command_ = {*path};
    if (!words.empty()) command_.insert(command_.end(), words.begin() + 1, words.end());
    return;
  }
  throw std::runtime_error("there is no linker: " +
                           (words.empty() ? "none of cc, gcc and clang is on PATH"
                                          : "CC is '" + chosen + "', which is no program") +
                           ". Install a C compiler, or name one in CC.");
}

std::string Linker::run(const std::vector<std::string_view>& objects,
                        const std::vector<std::string>& flags) const {
  constexpr const char* kNeedsRoom = " Set TMPDIR to a folder with room for three copies of the library.";
  llvm::SmallString<128> folder;
  check(llvm::errorCodeToError(fs::createUniqueDirectory("braze-link", folder)), kNeedsRoom);
  const llvm::scope_exit remove([&] { std::ignore = fs::remove_directories(folder); });
  const std::string result = (folder + "/result").str();
  const std::string log = (folder + "/log").str();

  std::vector<std::string> command = command_;
  for (const auto [number, object] : llvm::enumerate(objects)) {
    std::error_code error;
    llvm::raw_fd_ostream out(command.emplace_back((folder + "/" + llvm::Twine(number) + ".o").str()), error);
    if (!error) (out << object).flush();
    if (!error) error = out.error();
    out.clear_error();
    check(llvm::errorCodeToError(error), kNeedsRoom);
  }
  llvm::append_range(command, flags);
  llvm::append_values(command, "-o", result);
  const std::optional<llvm::StringRef> streams[] = {"", log, log};
  const int status = llvm::sys::ExecuteAndWait(
      command.front(), std::vector<llvm::StringRef>(command.begin(), command.end()), std::nullopt, streams);
  std::string linked = read_file(result);
  if (status == 0 && !linked.empty()) return linked;
  const std::string complaint = read_file(log);
  throw std::runtime_error("the linker, " + command.front() + ", failed" + (complaint.empty() ? "" : ": ") +
                           complaint.substr(0, complaint.find('\n')) + ". Name a working C compiler in CC.");
}

std::string Linker::merge(const std::vector<std::string_view>& objects, const std::string& name,
                          bool is_dynamic) const {
  // Section groups would tie this copy of the runtime to that of another library in the same program.
  return export_only_entry_points(run(objects, {"-r", "-nostdlib", "-Wl,--force-group-allocation"}), name,
                                  is_dynamic);
}

std::string Linker::link_shared(std::string_view object) const {
  // By their full names, these need no development package.
  std::vector<std::string> flags = {"-shared",           "-pthread", "-Wl,-z,defs,-z,noexecstack,--as-needed",
                                    "-l:libstdc++.so.6", "-lm",      "-ldl"};
  if (load_vector_library()) flags.emplace_back("-l:libmvec.so.1");
  return run({object}, flags);
}

}  // namespace braze::codegen
