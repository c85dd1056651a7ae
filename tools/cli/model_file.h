#pragma once

#include "tools/cli/pt2/shapes.h"

namespace braze::cli {

enum class FileKind : uint8_t { Export, TorchScript, Mlir, Library, Safetensors };

/// By its contents. Throws for a file that no command takes.
FileKind recognise(const Path& path);

/// A .pt2 or TorchScript file, with examples from the values of --input. Throws for any other kind.
internal::Subject open_model(const Path& path, const std::vector<std::string>& given_inputs, Unfixed unfixed);

/// From a safetensors file or a model.
std::map<std::string, at::Tensor> read_weights(const Path& path);

}  // namespace braze::cli
