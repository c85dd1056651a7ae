#include "frontend/capture/listener.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "frontend/capture/data_hooks.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/session.h"
#include "frontend/interpreter.h"

namespace braze::internal {

void Listener::listen(c10::function_ref<void()> body) {
  TORCH_CHECK(Session::current() == nullptr && !c10::impl::tls_is_dispatch_key_included(kRecorderKey),
              "braze: export, compare and profile cannot run inside a compiled function. Call them outside.");
  const std::shared_ptr<Function> function = create_function({});
  {
    const InterpreterUnlocked unlocked;
    TORCH_CHECK(install_data_hooks(),
                "braze: the system does not let Braze watch accesses to tensor memory.");
  }
  // A weight that an earlier call has cast would pass for a constant.
  at::autocast::clear_cache();
  const std::shared_ptr<Session> session = Session::open(function, {.listener = this});
  const auto close = c10::make_scope_exit([&] { session->close(); });
  const c10::impl::IncludeDispatchKeyGuard on(kRecorderKey);
  body();
}

}  // namespace braze::internal
