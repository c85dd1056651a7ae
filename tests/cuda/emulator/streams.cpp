#include <algorithm>
#include <utility>

#include "tests/cuda/emulator/device.h"

namespace braze::emulator {
namespace {

CUresult stale() { return Device::refuse(CUDA_ERROR_INVALID_HANDLE, "a stream does not exist"); }

void push_wait(Stream& stream, const Mark& mark) {
  if (mark.is_reached() || mark.stream.get() == &stream) return;
  const auto wait = [&stream, mark] {
    Device::instance().reach(mark);
    stream.microseconds = std::max(stream.microseconds, mark.stream->microseconds);
  };
  stream.queued.push_back({wait, Work::Kind::Order});
}

}  // namespace

// NOLINTBEGIN(readability-make-member-function-const): the streams are the device's state.
CUstream Device::create_stream(unsigned flags) {
  auto* handle = new_handle<CUstream>();
  streams[handle] = std::make_shared<Stream>(
      Stream{.gpu = current_gpu(), .is_blocking = (flags & CU_STREAM_NON_BLOCKING) == 0});
  return handle;
}

std::shared_ptr<Stream> Device::find(CUstream handle) const {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return default_streams_.at(current_gpu());
  const auto found = streams.find(handle);
  return found != streams.end() ? found->second : nullptr;
}

std::vector<std::shared_ptr<Stream>> Device::partners_of(const Stream& stream) const {
  const std::shared_ptr<Stream>& default_stream = default_streams_.at(stream.gpu);
  if (stream.is_blocking) return {default_stream};
  std::vector<std::shared_ptr<Stream>> partners;
  if (&stream != default_stream.get()) return partners;
  for (const auto& [handle, other] : streams)
    if (other->is_blocking && other->gpu == stream.gpu) partners.push_back(other);
  return partners;
}

CUresult Device::enqueue(CUstream handle, Work work) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  if (stream->gpu != current_gpu() && work.kind != Work::Kind::Order)
    return refuse(CUDA_ERROR_INVALID_HANDLE, "work goes to a stream of another context");
  if (stream->capture) {
    if (stream->capture->has_failed) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    stream->capture->work.push_back(std::move(work));
    return CUDA_SUCCESS;
  }
  for (const std::shared_ptr<Stream>& partner : partners_of(*stream)) {
    if (partner->capture) {
      partner->capture->has_failed = true;
      return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would wait for a capture");
    }
    push_wait(*stream, Mark(partner));
  }
  stream->queued.push_back(std::move(work));
  return CUDA_SUCCESS;
}

CUresult Device::order(CUstream handle, const Mark& mark) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  ATTEMPT(forbid_capturing(handle, "a wait for work outside the capture"));
  push_wait(*stream, mark);
  return CUDA_SUCCESS;
}

void Device::perform(const Work& work) {
  if (failure == CUDA_ERROR_ASSERT) return;
  if (work.kind != Work::Kind::Order) ++counts["launch"];
  work.run();
}

CUresult Device::reach(const Mark& mark) {
  while (!mark.is_reached()) {
    const Work work = std::move(mark.stream->queued.front());
    mark.stream->queued.pop_front();
    ++mark.stream->started;
    mark.stream->microseconds += work.microseconds;
    perform(work);
  }
  return failure;
}

CUresult Device::poll(const Mark& mark, bool& was_polled) {
  was_polled = !mark.is_reached() && !was_polled;
  return was_polled ? CUDA_ERROR_NOT_READY : reach(mark);
}

CUresult Device::synchronize(CUstream handle) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  ATTEMPT(forbid_capturing(handle, "a wait for a stream"));
  ATTEMPT(forbid_in_capture("a wait for a stream"));
  ++counts["wait"];
  return reach(Mark(stream));
}

CUresult Device::synchronize_gpu(int gpu) {
  // The newest first, which is the least likely to be right by chance.
  for (auto each = streams.rbegin(); each != streams.rend(); ++each)  // NOLINT(modernize-loop-convert)
    if (each->second->gpu == gpu) reach(Mark(each->second));
  return reach(Mark(default_streams_.at(gpu)));
}

CUstreamCaptureMode& Device::thread_capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

CUresult Device::begin_capture(CUstream handle, CUstreamCaptureMode mode) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  if (!streams.contains(handle))
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  if (stream->capture) return refuse(CUDA_ERROR_ILLEGAL_STATE, "a stream is captured twice");
  stream->capture = {.mode = mode, .thread = std::this_thread::get_id(), .id = next_number()};
  return CUDA_SUCCESS;
}

CUresult Device::end_capture(CUstream handle, std::vector<Work>& work) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  std::optional<Capture> capture = std::exchange(stream->capture, std::nullopt);
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id())
    return refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "a capture ends in another thread than it began");
  work = std::move(capture->work);
  return capture->has_failed ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult Device::capture_status(CUstream handle, CUstreamCaptureStatus& status) const {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (const std::optional<Capture>& capture = stream->capture)
    status = capture->has_failed ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  const auto is_captured = [](const std::shared_ptr<Stream>& other) { return other->capture.has_value(); };
  return std::ranges::any_of(partners_of(*stream), is_captured) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                                                                : CUDA_SUCCESS;
}

CUresult Device::forbid_in_capture(const char* call) {
  if (thread_capture_mode() == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (const auto& [handle, stream] : streams) {
    const std::optional<Capture>& capture = stream->capture;
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread_capture_mode() == CU_STREAM_CAPTURE_MODE_GLOBAL))
      return forbid_capturing(handle, call);
  }
  return CUDA_SUCCESS;
}

CUresult Device::forbid_capturing(CUstream handle, const char* call) const {
  const std::shared_ptr<Stream> stream = find(handle);
  if (!stream) return stale();
  std::optional<Capture>& capture = stream->capture;
  if (!capture) return CUDA_SUCCESS;
  capture->has_failed = true;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call + std::string(" comes during a capture"));
}
// NOLINTEND(readability-make-member-function-const)

}  // namespace braze::emulator
