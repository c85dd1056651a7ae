#pragma once

#include <memory>
#include <span>

#include "tests/cuda/emulator/device.h"

namespace llvm::orc {
class LLJIT;
}

namespace braze::emulator {

inline constexpr int kWarp = 32;

struct Kernel {
  /// What its IR says of a pointer. Without a size, it may reach to the end of its allocation.
  struct Parameter {
    size_t bytes = 0;
    size_t alignment = 1;
    size_t own_bytes = sizeof(void*);
  };

  /// Whether each buffer is where the kernel was promised.
  bool accepts(const std::vector<std::byte*>& values) const;

  std::string name;
  void (*entry)(std::byte* const* parameters) = nullptr;  ///< Null if it was loaded dry.
  std::vector<Parameter> parameters;
  int64_t bytes = 0;  ///< Of its buffers.
  unsigned threads = 0;
  bool synchronises = false;
  std::vector<std::span<std::byte>> shared;
  int gpu = Device::current_gpu();
  std::weak_ptr<void> module;
};

/// The kernels' own LLVM IR, compiled for the host, with a check before each access. The C library stands in
/// for libdevice.
class Module {
 public:
  /// The PTX must be from a dump, which names the IR.
  explicit Module(const std::string& ptx);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  Kernel* find(const std::string& name);

 private:
  std::shared_ptr<llvm::orc::LLJIT> jit_;
  std::map<std::string, Kernel> kernels_;
};

void launch(const Kernel& kernel, unsigned blocks, const std::vector<std::byte*>& parameters);

// What the kernels call.
uint32_t thread_number();
uint32_t block_number();
void barrier();
void fence();
uint32_t shuffle(uint32_t members, uint32_t value, uint32_t bits, uint32_t limits);
void fail_assertion(const char* message, const char* file, uint32_t line, const char* function,
                    uint64_t char_bytes);
/// After a fault, it returns harmless memory instead.
uintptr_t checked_address(uintptr_t address, uint64_t bytes, uint64_t alignment);

}  // namespace braze::emulator
