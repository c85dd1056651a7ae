#include <cstring>
#include <stdexcept>
#include <unistd.h>
#include <utility>

#include "runtime/cpu/executor.h"
#include "runtime/library/engine.h"
#include "runtime/library/team.h"

namespace braze::runtime {
namespace {

constexpr std::align_val_t kAlignment{64};

/// The blocks are read where they lie in the library until something writes them.
class CpuEngine final : public Engine {
 public:
  CpuEngine(const Interface& interface, ImageReader program, const std::byte* const* blocks, int threads)
      : interface_(interface), blocks_(blocks, blocks + interface.blocks.size()), copies_(blocks_.size()) {
    transfer(program, program_);
    stale_.assign(program_.argument_count, true);
    for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
      if (interface.blocks[block].is_written) writable(block);
    }
    host_.max_threads = threads > 0 ? threads : default_team_size();
    host_.run_team = [this](const std::function<void(int, int)>& work) {
      forget_team_of_parent();
      if (!team_) team_ = std::make_unique<Team>(host_.max_threads);
      team_->run(work);
    };
    host_.call = [this](int64_t check, std::span<void* const> operands) {
      if (*static_cast<const int32_t*>(operands.front()) != 0)
        throw std::runtime_error(interface_.checks[check]);
    };
  }
  CpuEngine(const CpuEngine&) = delete;
  CpuEngine& operator=(const CpuEngine&) = delete;
  ~CpuEngine() override { forget_team_of_parent(); }

  void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs) override {
    std::vector<void*> arguments;
    arguments.reserve(program_.argument_count);
    for (const auto [kind, number, offset] : interface_.arguments) {
      const std::span<const braze_tensor> tensors = kind == Source::Kind::Input ? inputs : outputs;
      void* start =
          kind == Source::Kind::Block ? const_cast<std::byte*>(blocks_[number]) : tensors[number].data;
      arguments.push_back(static_cast<std::byte*>(start) + offset);
    }
    add_prepared_arguments(program_, prepared_, arguments);
    if (!stale_.empty()) prepare(program_, arguments, stale_, host_);
    stale_.clear();
    execute(program_, arguments, arena_, host_);
  }

  void read(int64_t block, const std::function<void(const std::byte*)>& use) override { use(blocks_[block]); }

  void write(int64_t block, const std::function<void(std::byte*)>& change) override {
    stale_.resize(program_.argument_count);
    for (size_t i = 0; i < interface_.arguments.size(); ++i) {
      const Source& source = interface_.arguments[i];
      if (source.kind == Source::Kind::Block && source.number == block) stale_[i] = true;
    }
    change(writable(block));
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };

  /// A forked process has none of the threads, so it can neither use nor join them.
  void forget_team_of_parent() {
    const pid_t process = getpid();
    if (std::exchange(team_process_, process) != process) std::ignore = team_.release();
  }

  std::byte* writable(int64_t block) {
    if (!copies_[block]) {
      const int64_t bytes = interface_.blocks[block].bytes;
      copies_[block].reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
      std::memcpy(copies_[block].get(), blocks_[block], bytes);
      blocks_[block] = copies_[block].get();
    }
    return copies_[block].get();
  }

  const Interface& interface_;
  Program program_;
  std::vector<const std::byte*> blocks_;
  std::vector<std::unique_ptr<std::byte, Free>> copies_;
  std::vector<bool> stale_;  ///< By argument: whether the preparation has yet to see it. Empty if none is.
  Arena arena_;
  Arena prepared_;
  Host host_;
  std::unique_ptr<Team> team_;
  pid_t team_process_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Interface& interface, ImageReader program,
                                    const std::byte* const* blocks, int threads) {
  return std::make_unique<CpuEngine>(interface, program, blocks, threads);
}

}  // namespace braze::runtime
