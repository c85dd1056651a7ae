#include "tools/cli/pt2/contents.h"

namespace braze::cli {
namespace {

constexpr const char* kProgramOf27 = "serialized_exported_program.json";
constexpr std::string_view kFolder = "models/";
constexpr std::string_view kSuffix = ".json";

std::string model_in(const Archive& archive) {
  if (archive.read_text("archive_version") != "0")
    fail(
        "the archive's format is newer than Braze knows. Upgrade Braze, or export with PyTorch " TORCH_VERSION
        ".");
  std::vector<std::string> models;
  bool has_binaries = false;
  for (const std::string& name : archive.names()) {
    has_binaries = has_binaries || name.starts_with("data/aotinductor/");
    if (name.starts_with(kFolder) && name.ends_with(kSuffix))
      models.push_back(name.substr(kFolder.size(), name.size() - kFolder.size() - kSuffix.size()));
  }
  if (models.empty() && has_binaries)
    fail(
        "this is a package from AOTInductor, which holds no graph. Save the program with torch.export.save.");
  if (models.size() != 1)
    fail("the archive holds ", models.size(), " exported programs. Save one with torch.export.save.");
  return models.front();
}

}  // namespace

bool is_export(const Archive& archive) { return archive.has("archive_format") || archive.has(kProgramOf27); }

Contents contents_of(const Archive& archive) {
  if (archive.has(kProgramOf27))
    return {kProgramOf27, {"serialized_state_dict.pt", "serialized_constants.pt"}};
  const std::string model = model_in(archive);
  Contents contents{.program = c10::str(kFolder, model, kSuffix)};
  for (const char* kind : {"weights", "constants"}) {
    const std::string stem = c10::str("data/", kind, "/", model);
    contents.tensor_lists.push_back(archive.has(stem + ".pt") ? stem + ".pt"
                                                              : c10::str(stem, "_", kind, "_config.json"));
  }
  return contents;
}

}  // namespace braze::cli
