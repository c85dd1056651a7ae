#pragma once

#include <string>

#include "codegen/compile.h"

namespace braze::internal {

/// The environment variables, as they were when a function was compiled.
struct Settings {
  bool disabled = false;       ///< BRAZE_DISABLE
  bool strict = false;         ///< BRAZE_STRICT: a failure of the compiler is an error
  bool profiles = false;       ///< BRAZE_PROFILE
  bool checks = false;         ///< BRAZE_CHECK
  bool has_amx = false;        ///< BRAZE_AMX
  std::string dump_folder;     ///< BRAZE_DUMP
  std::string cpu;             ///< BRAZE_CPU
  std::string cache_folder;    ///< BRAZE_CACHE_DIR
  int64_t cache_bytes = 0;     ///< BRAZE_CACHE_MB
  int64_t tuning_seconds = 0;  ///< BRAZE_TUNE_SECONDS

  bool reuses_kernels = true;

  static Settings from_environment(bool tunes);
  /// Without a rehearsal for the tuner.
  codegen::CompileOptions compile_options(int64_t threads) const;
};

/// The functions that this thread creates meanwhile use no cache, so that their compile times are the full
/// ones.
class ColdCompiles {
 public:
  ColdCompiles();
  ColdCompiles(const ColdCompiles&) = delete;
  ColdCompiles& operator=(const ColdCompiles&) = delete;
  ~ColdCompiles();

 private:
  bool was_cold_;
};

}  // namespace braze::internal
