// A model on the first GPU. Inputs and outputs are copied, so that all of its addresses are fixed and one
// graph serves every call.
#include <stdexcept>
#include <utility>

#include "runtime/cuda/executor.h"
#include "runtime/library/engine.h"

namespace braze::runtime {
namespace {

using cuda::driver;

using cuda::kRegionAlignment;

constexpr int64_t kTuningSeconds = 60;

/// Places the inputs, outputs and blocks in one allocation, after the status and the counters.
struct Layout {
  explicit Layout(const Interface& interface) {
    const auto add = [&](Source::Kind kind, int64_t size) {
      offsets.at(static_cast<size_t>(kind)).push_back(bytes);
      bytes += (size + kRegionAlignment - 1) / kRegionAlignment * kRegionAlignment;
    };
    for (const TensorType& type : interface.inputs) add(Source::Kind::Input, type.bytes());
    for (const TensorType& type : interface.outputs) add(Source::Kind::Output, type.bytes());
    for (const Block& block : interface.blocks) add(Source::Kind::Block, block.bytes);
  }

  std::array<std::vector<int64_t>, 3> offsets;
  int64_t bytes = kRegionAlignment + cuda::kCounterBytes;
};

/// What must be made and destroyed with the context current.
class Resident {
 public:
  Resident(const Interface& interface, const cuda::Program& program, cuda::Device& device)
      : layout_(interface),
        memory_(layout_.bytes),
        stream_(device.own_stream()),
        catalog_(program, device),
        executor_(program, catalog_) {
    arguments_.reserve(interface.arguments.size() + 2);
    for (const auto [kind, number, offset] : interface.arguments)
      arguments_.push_back(address(kind, number) + offset);
    arguments_.insert(arguments_.end(), {status(), status() + kRegionAlignment});
    finish([&] { driver().cuMemsetD8Async(arguments_.back(), 0, cuda::kCounterBytes, stream_); });
    if (program.tunes) tune();
    run_ = {arguments_, arena_.emplace(executor_.arena_bytes()).address(), stream_};
  }

  void prepare() { executor_.prepare(run_); }
  void run() { executor_.run(run_); }
  CUdeviceptr status() const { return memory_.address(); }
  CUdeviceptr address(Source::Kind kind, size_t number) const {
    return memory_.address() + layout_.offsets.at(static_cast<size_t>(kind))[number];
  }

  void upload(CUdeviceptr target, const void* source, size_t bytes) const {
    if (bytes > 0) driver().cuMemcpyHtoDAsync(target, source, bytes, stream_);
  }
  void download(void* target, CUdeviceptr source, size_t bytes) const {
    if (bytes > 0) driver().cuMemcpyDtoHAsync(target, source, bytes, stream_);
  }

  /// Waits for all that `work` puts on the stream. Even after an error, no copy may outlast its host memory.
  void finish(const std::function<void()>& work) const {
    try {
      work();
    } catch (...) {
      driver().cuStreamSynchronize.unchecked(stream_);
      throw;
    }
    driver().cuStreamSynchronize(stream_);
  }

 private:
  /// On zeros, which pass every check of an index.
  void tune() {
    const cuda::Memory arena(executor_.arena_bytes());
    const cuda::Status fresh;
    finish([&] {
      driver().cuMemsetD8Async(memory_.address(), 0, layout_.bytes, stream_);
      upload(status(), &fresh, sizeof(fresh));
      executor_.tune({arguments_, arena.address(), stream_}, kTuningSeconds);
    });
  }

  Layout layout_;
  cuda::Memory memory_;
  std::optional<cuda::Memory> arena_;
  CUstream stream_;
  cuda::Catalog catalog_;
  cuda::Executor executor_;
  std::vector<CUdeviceptr> arguments_;
  cuda::Run run_;
};

class CudaEngine final : public Engine {
 public:
  CudaEngine(const Interface& interface, const cuda::Program& program, const std::byte* const* blocks)
      : interface_(interface) {
    if (const int64_t found = gpu_.architecture(); found < program.architecture) {
      throw std::runtime_error("the library needs sm_" + std::to_string(program.architecture) +
                               ", but the GPU is sm_" + std::to_string(found) +
                               ". Compile it again for a lower target.");
    }
    const auto current = gpu_.enter();
    auto resident = std::make_unique<Resident>(interface, program, gpu_);
    resident->finish([&] {
      for (size_t block = 0; block < interface.blocks.size(); ++block)
        resident->upload(resident->address(Source::Kind::Block, block), blocks[block],
                         interface.blocks[block].bytes);
    });
    resident_ = std::move(resident);
  }
  CudaEngine(const CudaEngine&) = delete;
  CudaEngine& operator=(const CudaEngine&) = delete;

  ~CudaEngine() override {
    try {
      const auto current = gpu_.enter();
      // Freeing memory would otherwise spoil a capture that the process has under way.
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      driver().cuThreadExchangeStreamCaptureMode(&mode);
      resident_.reset();
      driver().cuThreadExchangeStreamCaptureMode(&mode);
    } catch (const std::exception&) {
      // The driver has shut down, and taken everything with it.
      std::ignore = resident_.release();
    }
  }

  void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs,
           const Choice& /*choice*/) override {
    const auto current = gpu_.enter();
    Resident& device = *resident_;
    const cuda::Status fresh;
    cuda::Status status;
    const size_t status_bytes = interface_.checks.empty() ? 0 : sizeof(status);
    device.finish([&] {
      device.upload(device.status(), &fresh, status_bytes);
      for (size_t i = 0; i < inputs.size(); ++i)
        device.upload(device.address(Source::Kind::Input, i), inputs[i].data, braze_bytes(&inputs[i]));
      if (is_stale_) device.prepare();
      is_stale_ = false;
      device.run();
      for (size_t i = 0; i < outputs.size(); ++i)
        device.download(outputs[i].data, device.address(Source::Kind::Output, i), braze_bytes(&outputs[i]));
      device.download(&status, device.status(), status_bytes);
    });
    if (status.is_fine == 0) throw std::runtime_error(interface_.checks.at(status.last_check));
  }

  void read(int64_t block, const std::function<void(const std::byte*)>& use) override {
    use(fetch(block).data());
  }

  void write(int64_t block, const std::function<void(std::byte*)>& change) override {
    std::vector<std::byte> contents = fetch(block);
    change(contents.data());
    is_stale_ = true;
    const auto current = gpu_.enter();
    resident_->finish([&] {
      resident_->upload(resident_->address(Source::Kind::Block, block), contents.data(), contents.size());
    });
  }

 private:
  std::vector<std::byte> fetch(int64_t block) const {
    std::vector<std::byte> contents(interface_.blocks[block].bytes);
    const auto current = gpu_.enter();
    resident_->finish([&] {
      resident_->download(contents.data(), resident_->address(Source::Kind::Block, block), contents.size());
    });
    return contents;
  }

  const Interface& interface_;
  cuda::Device gpu_{0};
  std::unique_ptr<Resident> resident_;
  bool is_stale_ = true;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Interface& interface, ImageReader program,
                                    const std::byte* const* blocks, int /*threads*/) {
  cuda::Program contents;
  transfer(program, contents);
  return std::make_unique<CudaEngine>(interface, contents, blocks);
}

}  // namespace braze::runtime
