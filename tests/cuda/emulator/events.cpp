#include "tests/cuda/emulator/events.h"

namespace braze::emulator::events {
namespace {

struct Event {
  int gpu = 0;
  bool is_timed = false;
  bool is_captured = false;
  bool was_polled = false;
  Mark mark;
  std::shared_ptr<double> microseconds;
};

std::map<CUevent, Event>& all() {
  static auto* const events = new std::map<CUevent, Event>();
  return *events;
}

CUresult check_exists(CUevent handle) {
  return all().contains(handle) ? CUDA_SUCCESS
                                : Device::refuse(CUDA_ERROR_INVALID_HANDLE, "an event does not exist");
}

CUresult check_readable(CUevent handle) {
  ATTEMPT(check_exists(handle));
  return all()[handle].is_captured
             ? Device::refuse(CUDA_ERROR_CAPTURED_EVENT, "an event was last recorded in a capture")
             : CUDA_SUCCESS;
}

}  // namespace

CUresult create(CUevent* handle, unsigned flags) {
  const bool is_timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  if (flags > 7 || (is_timed && (flags & CU_EVENT_INTERPROCESS) != 0)) return CUDA_ERROR_INVALID_VALUE;
  all()[*handle = new_handle<CUevent>()] = {.gpu = Device::current_gpu(), .is_timed = is_timed};
  return CUDA_SUCCESS;
}

CUresult destroy(CUevent handle) {
  ATTEMPT(check_exists(handle));
  all().erase(handle);
  return CUDA_SUCCESS;
}

CUresult record(CUevent handle, CUstream stream) {
  ATTEMPT(check_exists(handle));
  Event& event = all()[handle];
  const std::shared_ptr<Stream> queue = Device::instance().find(stream);
  if (!queue || queue->gpu != event.gpu)
    return Device::refuse(CUDA_ERROR_INVALID_HANDLE, "an event is recorded on no stream of its context");
  event.is_captured = queue->capture.has_value();
  if (event.is_captured) return CUDA_SUCCESS;
  event.microseconds = std::make_shared<double>();
  const auto read_clock = [time = event.microseconds, &clock = queue->microseconds] { *time = clock; };
  ATTEMPT(Device::instance().enqueue(stream, {read_clock, Work::Kind::Order}));
  event.mark = Mark(queue);
  event.was_polled = false;
  return CUDA_SUCCESS;
}

CUresult synchronize(CUevent handle) {
  ATTEMPT(check_readable(handle));
  ATTEMPT(Device::instance().forbid_in_capture("a wait for an event"));
  ++Device::instance().counts["wait"];
  return Device::instance().reach(all()[handle].mark);
}

CUresult poll(CUevent handle) {
  ATTEMPT(check_readable(handle));
  return Device::instance().poll(all()[handle].mark, all()[handle].was_polled);
}

CUresult make_wait(CUstream stream, CUevent handle) {
  ATTEMPT(check_readable(handle));
  const Mark& mark = all()[handle].mark;
  return mark.stream ? Device::instance().order(stream, mark) : CUDA_SUCCESS;
}

CUresult elapsed(float* milliseconds, CUevent start, CUevent end) {
  for (CUevent handle : {start, end}) {
    ATTEMPT(check_readable(handle));
    const Event& event = all()[handle];
    if (!event.is_timed || !event.microseconds || event.gpu != all()[start].gpu)
      return Device::refuse(CUDA_ERROR_INVALID_HANDLE, "an event has no time to compare");
    if (!event.mark.is_reached()) return CUDA_ERROR_NOT_READY;
  }
  *milliseconds = static_cast<float>((*all()[end].microseconds - *all()[start].microseconds) / 1000);
  return Device::instance().failure;
}

}  // namespace braze::emulator::events
