#include "frontend/support/settings.h"

#include <charconv>
#include <filesystem>
#include <unistd.h>

#include <c10/util/Exception.h>
#include <c10/util/env.h>

namespace braze::internal {
namespace {

thread_local bool compiles_cold = false;

std::string text(const char* name) { return c10::utils::get_env(name).value_or(""); }

bool flag(const char* name) {
  std::string value = text(name);
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  TORCH_CHECK(value.empty() || value == "0" || value == "false" || value == "no" || value == "off",
              "braze::compile: ", name, " is '", text(name), "'. Set it to 1 or 0.");
  return false;
}

std::string writable_folder(const char* name) {
  const std::string folder = text(name);
  if (folder.empty()) return "";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  TORCH_CHECK(!error, "braze::compile: ", name, " is '", folder,
              "', which is not a folder that can be written: ", error.message());
  return std::filesystem::absolute(folder);
}

/// Empty if the user has no home. A folder that cannot be written only costs the caching.
std::string find_cache_folder() {
  std::error_code error;
  if (!text("BRAZE_CACHE_DIR").empty()) return std::filesystem::absolute(text("BRAZE_CACHE_DIR"), error);
  if (text("XDG_CACHE_HOME").starts_with('/')) return text("XDG_CACHE_HOME") + "/braze";
  return text("HOME").starts_with('/') ? text("HOME") + "/.cache/braze" : "";
}

int64_t whole_number(const char* name, const char* unit, uint32_t otherwise) {
  const std::string value = text(name);
  uint32_t count = otherwise;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
  TORCH_CHECK(value.empty() || (error == std::errc() && *end == 0), "braze::compile: ", name, " is '", value,
              "'. Set it to a whole number of ", unit, ".");
  return count;
}

/// On a terminal, each line replaces the one before.
void show_progress(const std::string& text, bool is_last) {
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  std::cerr << (is_terminal ? "\r\x1b[K" : "") << "Braze: " << text << (is_terminal && !is_last ? "" : "\n")
            << std::flush;
}

}  // namespace

Settings Settings::from_environment(bool tunes) {
  if (flag("BRAZE_DISABLE")) return {.disabled = true};
  return {.strict = flag("BRAZE_STRICT"),
          .profiles = flag("BRAZE_PROFILE"),
          .checks = flag("BRAZE_CHECK"),
          .has_amx = text("BRAZE_AMX").empty() ? text("BRAZE_CPU").empty() && codegen::host_has_amx()
                                               : flag("BRAZE_AMX"),
          .dump_folder = writable_folder("BRAZE_DUMP"),
          .cpu = text("BRAZE_CPU"),
          .cache_folder = find_cache_folder(),
          .cache_bytes = compiles_cold ? 0 : whole_number("BRAZE_CACHE_MB", "mebibytes", 1024) << 20,
          .tuning_seconds = tunes ? whole_number("BRAZE_TUNE_SECONDS", "seconds", 60) : 0,
          .reuses_kernels = !compiles_cold};
}

codegen::CompileOptions Settings::compile_options(int64_t threads) const {
  return {threads,
          /*uses_one_core=*/false,
          cpu,
          dump_folder,
          cache_folder,
          cache_bytes,
          reuses_kernels,
          {tuning_seconds, nullptr, show_progress}};
}

ColdCompiles::ColdCompiles() : was_cold_(std::exchange(compiles_cold, true)) {}
ColdCompiles::~ColdCompiles() { compiles_cold = was_cold_; }

}  // namespace braze::internal
