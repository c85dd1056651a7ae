#include "frontend/execution/gpu/driver.h"

namespace braze::internal {

const char* why_unusable(c10::Device /*gpu*/) { return "this Braze was built without the CUDA toolkit"; }

bool is_capturing(c10::Stream /*stream*/) { TORCH_INTERNAL_ASSERT(false); }
int64_t resident_threads(c10::Device /*gpu*/, int64_t /*block_threads*/) { TORCH_INTERNAL_ASSERT(false); }
std::shared_ptr<Executable> compile_for_gpu(const CompileRequest& /*request*/) {
  TORCH_INTERNAL_ASSERT(false);
}

}  // namespace braze::internal
