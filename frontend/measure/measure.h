#pragma once

#include "frontend/export/subject.h"

namespace braze::internal {

BRAZE_EXPORT Comparison compare_subject(const Subject& subject, const CompareOptions& options);
BRAZE_EXPORT Profile profile_subject(const Subject& subject, const ProfileOptions& options);

}  // namespace braze::internal
