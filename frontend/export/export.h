#pragma once

#include "codegen/library/package.h"
#include "frontend/export/subject.h"

// What the command needs beyond the public API. Errors are std::exceptions.
namespace braze::internal {

/// A subject, or the text of a .mlir file.
using ExportSource = std::variant<Subject, std::string>;

/// A library or an object file gets a header beside it.
BRAZE_EXPORT void export_as(codegen::Product product, const ExportSource& source,
                            const std::filesystem::path& path, const ExportOptions& options);

/// The JSON text that a library made of the source would carry, with its obstacles.
BRAZE_EXPORT std::string summarize(const ExportSource& source);
BRAZE_EXPORT std::string summarize_library(const std::filesystem::path& path);

}  // namespace braze::internal
