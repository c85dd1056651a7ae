#pragma once

#include <string>

namespace braze::cli {

/// What `braze inspect` prints for the summary that a library carries.
std::string format_summary(const std::string& summary, bool as_json);

}  // namespace braze::cli
