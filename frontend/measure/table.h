#pragma once

#include <string>
#include <vector>

#include <braze/internal/flat.h>

namespace braze::internal {

/// In the order of braze::Mode.
inline constexpr std::array<const char*, 3> kModeNames = {"default", "reduce-overhead", "max-autotune"};

/// Aligns the cells of each column: to the left where `alignment` has an 'l', and else to the right.
BRAZE_EXPORT std::string format_table(const std::vector<std::vector<std::string>>& rows,
                                      std::string_view alignment);

/// By one of printf's formats for a double.
BRAZE_EXPORT std::string format_number(const char* format, double value);

/// With three digits and a unit that suits it.
std::string format_seconds(double seconds);

}  // namespace braze::internal
