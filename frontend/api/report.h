#pragma once

#include <braze/stats.h>

#include "frontend/capture/ledger.h"

namespace braze::internal {

Stats stats_of(const Ledger& ledger);
std::string text_of(const Ledger& ledger);

}  // namespace braze::internal
