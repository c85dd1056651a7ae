#include "frontend/capture/listener.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "frontend/capture/data_hooks.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"

namespace braze::internal {

void Listener::listen(c10::function_ref<void()> body) {
  TORCH_CHECK(Recorder::current() == nullptr && !c10::impl::tls_is_dispatch_key_included(kRecorderKey),
              "braze: export, compare and profile cannot run inside a compiled function. Call them outside.");
  const char* problem = install_data_hooks();
  TORCH_CHECK(problem == nullptr, "braze: ", problem, ".");
  // A weight that an earlier call has cast would pass for a constant.
  at::autocast::clear_cache();
  const std::shared_ptr<Recorder> recorder =
      Recorder::open(std::make_shared<Records>(Mode::Default), {.listener = this, .defers = false});
  const auto close = c10::make_scope_exit([&] { recorder->close(); });
  const c10::impl::IncludeDispatchKeyGuard on(kRecorderKey);
  body();
}

}  // namespace braze::internal
