#pragma once

#include <string>

namespace braze::internal {

/// The environment variables, as they were when a function was compiled.
struct Settings {
  bool disabled = false;       ///< BRAZE_DISABLE
  bool strict = false;         ///< BRAZE_STRICT: a failure of the compiler is an error
  bool profiles = false;       ///< BRAZE_PROFILE
  std::string dump_folder;     ///< BRAZE_DUMP
  std::string cpu;             ///< BRAZE_CPU
  std::string cache_folder;    ///< BRAZE_CACHE_DIR
  int64_t cache_bytes = 0;     ///< BRAZE_CACHE_MB
  int64_t tuning_seconds = 0;  ///< BRAZE_TUNE_SECONDS

  static Settings from_environment(bool tunes);
};

}  // namespace braze::internal
