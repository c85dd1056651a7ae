#include "codegen/dump.h"

#include <fstream>

#include <llvm/Support/raw_os_ostream.h>

namespace braze::codegen {

Dump::Dump(const std::filesystem::path& root) {
  if (root.empty()) return;
  // Creating the folder claims its number, among processes too, and earlier dumps stay.
  for (int number = 0; folder_.empty(); ++number) {
    std::filesystem::path candidate = root / ("graph-" + std::to_string(number));
    if (std::filesystem::create_directories(candidate)) folder_ = std::move(candidate);
  }
}

void Dump::write(const std::string& name, llvm::function_ref<void(llvm::raw_ostream&)> print) const {
  if (!enabled()) return;
  std::ofstream file(folder_ / name);
  {
    llvm::raw_os_ostream stream(file);
    print(stream);
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + (folder_ / name).string());
}

}  // namespace braze::codegen
