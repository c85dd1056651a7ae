// A block's threads are fibers. A warp runs as far as it can before the next one starts, so a missing barrier
// shows in one of the two orders.
#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <numeric>

#include "tests/cuda/emulator/kernels.h"

namespace braze::emulator {
namespace {

using boost::context::fiber;

enum class Waits : uint8_t { Nothing, Shuffle, Barrier, Ended };

struct Thread {
  fiber resumes;
  fiber returns;
  Waits waits = Waits::Nothing;
  uint32_t offered = 0;
  uint32_t partner_bits = 0;
  uint32_t received = 0;
};

struct Running {
  const Kernel* kernel = nullptr;
  std::vector<std::span<std::byte>> reach;
  uint32_t block = 0;
  uint32_t thread = 0;
  std::vector<Thread> threads;
  std::vector<int64_t> accesses;  ///< Of each thread of the block.
};
Running* running = nullptr;

uint32_t in_order(uint32_t step, size_t count) {
  return Device::instance().runs_backward ? count - 1 - step : step;
}

void fault(const char* what) { Device::instance().fault(running->kernel->name + " " + what); }

Thread& wait_for(Waits what) {
  Thread& self = running->threads[running->thread];
  self.waits = what;
  self.returns = std::move(self.returns).resume();
  return self;
}

/// Until its threads are at a barrier or at their end.
void run_warp(uint32_t warp) {
  const std::span lanes = std::span(running->threads).subspan(size_t{warp} * kWarp, kWarp);
  const auto shuffles = [](const Thread& thread) { return thread.waits == Waits::Shuffle; };
  do {
    for (uint32_t step = 0; step < kWarp; ++step) {
      Thread& thread = running->threads[running->thread = (warp * kWarp) + in_order(step, kWarp)];
      if (thread.resumes) thread.resumes = std::move(thread.resumes).resume();
    }
    if (std::ranges::any_of(lanes, shuffles) && !std::ranges::all_of(lanes, shuffles))
      fault("shuffles in part of a warp");
    for (uint32_t lane = 0; lane < kWarp; ++lane)
      lanes[lane].received = lanes[lane ^ lanes[lane].partner_bits].offered;
  } while (std::ranges::any_of(lanes, shuffles));
}

void run_fibers(std::byte* const* parameters) {
  static boost::context::pooled_fixedsize_stack stacks(256 << 10);
  for (Thread& thread : running->threads) {
    thread.resumes = fiber(std::allocator_arg, stacks, [&thread, parameters](fiber&& scheduler) {
      thread.returns = std::move(scheduler);
      running->kernel->entry(parameters);
      thread.waits = Waits::Ended;
      return std::move(thread.returns);
    });
  }
  const size_t warps = running->threads.size() / kWarp;
  for (size_t ended = 0; ended < running->threads.size();) {
    for (uint32_t step = 0; step < warps; ++step) run_warp(in_order(step, warps));
    ended = std::ranges::count(running->threads, Waits::Ended, &Thread::waits);
    if (ended != 0 && ended != running->threads.size()) fault("has a barrier that only some threads reach");
  }
}

}  // namespace

bool Kernel::accepts(const std::vector<std::byte*>& values) const {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!Device::instance().holds(values[i], parameters[i].bytes, gpu) ||
        reinterpret_cast<uintptr_t>(values[i]) % parameters[i].alignment != 0)
      return false;
  }
  return true;
}

void launch(const Kernel& kernel, unsigned blocks, const std::vector<std::byte*>& parameters) {
  Running state{.kernel = &kernel, .reach = kernel.shared, .threads = std::vector<Thread>(kernel.threads)};
  running = &state;
  Device& device = Device::instance();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Allocation* whole =
        kernel.parameters[i].bytes == 0 ? device.allocation_of(parameters[i], 1) : nullptr;
    state.reach.emplace_back(parameters[i], whole != nullptr ? whole->start + whole->bytes - parameters[i]
                                                             : kernel.parameters[i].bytes);
  }
  int64_t most_accesses = 0;
  for (uint32_t step = 0; step < blocks && device.failure == CUDA_SUCCESS; ++step) {
    state.block = in_order(step, blocks);
    state.accesses.assign(kernel.threads, 0);
    for (const std::span<std::byte> piece : kernel.shared) std::ranges::fill(piece, std::byte{0xFF});
    if (kernel.synchronises) run_fibers(parameters.data());
    for (uint32_t thread = 0; thread < kernel.threads && !kernel.synchronises; ++thread) {
      state.thread = in_order(thread, kernel.threads);
      kernel.entry(parameters.data());
    }
    device.counts["access"] += std::reduce(state.accesses.begin(), state.accesses.end());
    most_accesses = std::max(most_accesses, std::ranges::max(state.accesses));
  }
  device.counts["access of the busiest thread"] += most_accesses;
  running = nullptr;
}

uint32_t thread_number() { return running->thread; }
uint32_t block_number() { return running->block; }
// Blocks run one after the other.
void fence() {}
void barrier() { wait_for(Waits::Barrier); }

uint32_t shuffle(uint32_t members, uint32_t value, uint32_t bits, uint32_t limits) {
  if (members != UINT32_MAX || bits >= kWarp || limits != kWarp - 1)
    fault("shuffles in a way that is not emulated");
  running->threads[running->thread].offered = value;
  running->threads[running->thread].partner_bits = bits % kWarp;
  return wait_for(Waits::Shuffle).received;
}

void fail_assertion(const char* message, const char* file, uint32_t line, const char* function,
                    uint64_t char_bytes) {
  if (char_bytes != 1) return fault("fails an assertion with characters of a wrong size");
  Device::instance().fault(std::string(file) + ":" + std::to_string(line) + ": " + function +
                               ": Assertion `" + message + "` failed.",
                           CUDA_ERROR_ASSERT);
}

uintptr_t checked_address(uintptr_t address, uint64_t bytes, uint64_t alignment) {
  ++running->accesses[running->thread];
  const auto holds = [&](std::span<std::byte> buffer) {
    const uintptr_t offset = address - reinterpret_cast<uintptr_t>(buffer.data());
    return offset < buffer.size() && bytes <= buffer.size() - offset;
  };
  if (address % alignment == 0 && std::ranges::any_of(running->reach, holds)) return address;
  fault(address % alignment == 0 ? "reaches outside its buffers" : "has a misaligned access");
  alignas(256) static std::array<std::byte, 256> harmless;
  return reinterpret_cast<uintptr_t>(harmless.data());
}

}  // namespace braze::emulator
