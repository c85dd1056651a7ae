#include "frontend/settings.h"

#include <filesystem>
#include <unistd.h>

#include <c10/util/Exception.h>
#include <c10/util/env.h>

namespace braze::internal {
namespace {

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

}  // namespace

Settings Settings::from_environment() {
  if (flag("BRAZE_DISABLE")) return {.disabled = true};
  return {
      .strict = flag("BRAZE_STRICT"), .dump_folder = writable_folder("BRAZE_DUMP"), .cpu = text("BRAZE_CPU")};
}

}  // namespace braze::internal
