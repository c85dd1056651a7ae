#pragma once

#include "tools/cli/files.h"

// The small parts of torch.export's schema.
namespace braze::cli {

inline constexpr const char* kExportAgain = " Export the model again.";

/// The one field of a union.
std::pair<const std::string&, const Json&> variant_of(const Json& value);
const Json::array_t& items_of(const Json& list);
/// Unlike a conversion, this takes no float or bool.
int64_t integer_of(const Json& value);
c10::ScalarType dtype_of(const Json& number);

}  // namespace braze::cli
