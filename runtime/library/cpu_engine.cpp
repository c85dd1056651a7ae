#include <cstring>
#include <deque>
#include <stdexcept>
#include <unistd.h>
#include <utility>

#include "runtime/cpu/executor.h"
#include "runtime/library/engine.h"
#include "runtime/library/team.h"
#include "runtime/sizes.h"

namespace braze::runtime {
namespace {

constexpr std::align_val_t kAlignment{64};

/// The blocks are read where they lie in the library until something writes them.
class CpuEngine final : public Engine {
 public:
  CpuEngine(const Interface& interface, ImageReader program, const std::byte* const* blocks, int threads)
      : interface_(interface), blocks_(blocks, blocks + interface.blocks.size()), copies_(blocks_.size()) {
    for (size_t number = 0; number < std::max<size_t>(1, interface.variants.size()); ++number) {
      Loaded& loaded = programs_.emplace_back();
      transfer(program, loaded.program);
      const Variant variant = interface.variants.empty() ? Variant() : interface.variants[number];
      loaded.sources = std::span(interface.arguments)
                           .subspan(variant.first_argument,
                                    loaded.program.argument_count - loaded.program.prepared_offsets.size());
      loaded.first_check = variant.first_check;
      loaded.stale.assign(loaded.program.argument_count, true);
    }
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
        throw std::runtime_error(interface_.checks[first_check_ + check]);
    };
  }
  CpuEngine(const CpuEngine&) = delete;
  CpuEngine& operator=(const CpuEngine&) = delete;
  ~CpuEngine() override { forget_team_of_parent(); }

  void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs,
           const Choice& choice) override {
    auto& [program, sources, first_check, stale, prepared] = programs_[choice.variant];
    first_check_ = first_check;
    std::vector<void*> arguments;
    arguments.reserve(program.argument_count);
    for (const auto [kind, number, offset] : sources) {
      const std::span<const braze_tensor> tensors = kind == Source::Kind::Input ? inputs : outputs;
      void* start =
          kind == Source::Kind::Block ? const_cast<std::byte*>(blocks_[number]) : tensors[number].data;
      arguments.push_back(static_cast<std::byte*>(start) + offset);
    }
    add_prepared_arguments(program, prepared, arguments);
    if (!stale.empty()) prepare(program, arguments, stale, host_);
    stale.clear();
    if (program.formulas.empty()) return execute(program, arguments, arena_, host_);
    execute(with_sizes(program, choice.symbols), arguments, arena_, host_);
  }

  void read(int64_t block, const std::function<void(const std::byte*)>& use) override { use(blocks_[block]); }

  void write(int64_t block, const std::function<void(std::byte*)>& change) override {
    for (Loaded& loaded : programs_) {
      loaded.stale.resize(loaded.program.argument_count);
      for (size_t i = 0; i < loaded.sources.size(); ++i) {
        const Source& source = loaded.sources[i];
        if (source.kind == Source::Kind::Block && source.number == block) loaded.stale[i] = true;
      }
    }
    change(writable(block));
  }

 private:
  struct Loaded {
    Program program;
    std::span<const Source> sources;
    int64_t first_check = 0;
    std::vector<bool> stale;  ///< By argument: whether the preparation has yet to see it. Empty if none is.
    Arena prepared;
  };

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
  std::deque<Loaded> programs_;
  int64_t first_check_ = 0;  ///< Of the one that is running.
  std::vector<const std::byte*> blocks_;
  std::vector<std::unique_ptr<std::byte, Free>> copies_;
  Arena arena_;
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
