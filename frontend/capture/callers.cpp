#include "frontend/capture/callers.h"

#include <algorithm>
#include <array>
#include <dlfcn.h>
#include <execinfo.h>
#include <string_view>

#include <c10/util/flat_hash_map.h>

namespace braze::internal {
namespace {

constexpr std::string_view kReducerSymbols = "_ZN4c10d7Reducer";
constexpr int kFrames = 10;

bool leads_to_reducer(const void* caller) {
  std::array<void*, kFrames> frames{};
  auto* const end = frames.data() + backtrace(frames.data(), kFrames);
  const void* library = nullptr;
  for (void* const* frame = std::find(frames.data(), end, caller); frame != end; ++frame) {
    Dl_info place{};
    if (dladdr(*frame, &place) == 0 || (library != nullptr && place.dli_fbase != library)) return false;
    if (place.dli_sname != nullptr) return std::string_view(place.dli_sname).starts_with(kReducerSymbols);
    library = place.dli_fbase;
  }
  return false;
}

}  // namespace

bool is_gradient_reducer(const void* caller) {
  thread_local ska::flat_hash_map<const void*, bool> answers;
  const auto known = answers.find(caller);
  return known != answers.end() ? known->second : answers[caller] = leads_to_reducer(caller);
}

}  // namespace braze::internal
