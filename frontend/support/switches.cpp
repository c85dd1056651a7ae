#include "frontend/support/switches.h"

namespace braze::internal {
namespace {

constexpr std::array kOneDnnOps = {at::Float32Op::MATMUL, at::Float32Op::CONV};

/// Changes only what differs between the two, and leaves alone what another thread has set meanwhile.
void change(const Switches& from, const Switches& to) {
  at::Context& context = at::globalContext();
  const Switches now = Switches::current();
  const auto is_due = [&](auto Switches::* field) {
    return from.*field != to.*field && now.*field == from.*field;
  };
  if (is_due(&Switches::default_dtype)) c10::set_default_dtype(c10::scalarTypeToTypeMeta(to.default_dtype));
  if (is_due(&Switches::deterministic) || is_due(&Switches::only_warns))
    context.setDeterministicAlgorithms(to.deterministic, to.only_warns);
  if (is_due(&Switches::uses_onednn)) context.setUserEnabledMkldnn(to.uses_onednn);
  if (is_due(&Switches::deterministic_onednn)) context.setDeterministicMkldnn(to.deterministic_onednn);
  if (!to.precisions || !is_due(&Switches::precisions)) return;
  for (size_t i = 0; i < kOneDnnOps.size(); ++i)
    context.setFloat32Precision(at::Float32Backend::MKLDNN, kOneDnnOps[i], (*to.precisions)[i]);
}

}  // namespace

Switches Switches::current(bool with_precisions) {
  const at::Context& context = at::globalContext();
  Switches switches{c10::get_default_dtype_as_scalartype(), context.deterministicAlgorithms(),
                    context.deterministicAlgorithmsWarnOnly(), context.userEnabledMkldnn(),
                    context.deterministicMkldnn()};
  if (with_precisions) {
    switches.precisions = {context.float32Precision(at::Float32Backend::MKLDNN, kOneDnnOps[0]),
                           context.float32Precision(at::Float32Backend::MKLDNN, kOneDnnOps[1])};
  }
  return switches;
}

int64_t Switches::bits() const {
  auto bits = static_cast<int64_t>(default_dtype);
  for (const bool flag : {deterministic, only_warns, uses_onednn, deterministic_onednn})
    bits = (2 * bits) + (flag ? 1 : 0);
  for (const at::Float32Precision precision : precisions.value_or(std::array<at::Float32Precision, 2>()))
    bits = (16 * bits) + static_cast<int64_t>(precision);
  return bits;
}

GpuSwitches GpuSwitches::current() {
  const at::Context& context = at::globalContext();
  const auto allows_tf32 = [&](at::Float32Op op) {
    return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  };
  return {
      {allows_tf32(at::Float32Op::MATMUL) && !at::NoTF32Guard::should_disable_tf32(),
       allows_tf32(at::Float32Op::CONV), context.deterministicCuDNN() || context.deterministicAlgorithms()},
      context.userEnabledCuDNN()};
}

ImposedSwitches::ImposedSwitches(const Switches& wanted)
    : wanted_(wanted), found_(Switches::current(wanted.precisions.has_value())) {
  if (found_ != wanted_) change(found_, wanted_);
}

ImposedSwitches::~ImposedSwitches() {  // NOLINT(bugprone-exception-escape): they were valid before
  if (found_ != wanted_) change(wanted_, found_);
}

}  // namespace braze::internal
