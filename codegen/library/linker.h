#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braze::codegen {

/// Links through the system's C compiler.
class Linker {
 public:
  /// Throws if there is none.
  Linker();

  /// One object file, whose only global symbols are the runtime's C functions, under `name`.
  std::string merge(const std::vector<std::string_view>& objects, const std::string& name,
                    bool is_dynamic) const;
  std::string link_shared(std::string_view object) const;

 private:
  std::string run(const std::vector<std::string_view>& objects, const std::vector<std::string>& flags) const;

  std::vector<std::string> command_;
};

}  // namespace braze::codegen
