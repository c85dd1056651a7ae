#include "codegen/cpu/kernel_library.h"

#include <atomic>
#include <future>
#include <mutex>
#include <unordered_map>

#include "codegen/cpu/lower_to_llvm.h"

namespace braze::codegen {
namespace {

// Kernels are compiled in batches, since each module has a fixed cost.
constexpr int64_t kBatchesPerThread = 3;

/// The kernels of the programs that are alive, by their text.
class Cache {
 public:
  static Cache& instance() {
    static auto* const cache = new Cache();
    return *cache;
  }

  std::shared_ptr<const LoadedKernel> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? nullptr : entry->second.lock();
  }

  void insert(const std::string& key, const std::shared_ptr<const LoadedKernel>& kernel) {
    const std::scoped_lock lock(mutex_);
    entries_[key] = kernel;
  }

  void drop_expired() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const LoadedKernel>> entries_;
};

struct Distinct {
  ir::KernelOp op;
  std::string key;
  std::string name;
  std::shared_ptr<const LoadedKernel> loaded;
};

/// The kernel's body, which does not mention the buffers that it is applied to.
std::string text_of(ir::KernelOp kernel) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream, mlir::OpPrintingFlags().useLocalScope().assumeVerified());
  return text.substr(text.find('^'));
}

void compile_batch(llvm::ArrayRef<Distinct*> batch, const Machine& machine, const Dump& dump,
                   const std::string& name) {
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(batch.front()->op.getContext()));
  std::vector<KernelPlan> plans;
  for (const Distinct* kernel : batch)
    plans.push_back(KernelWriter(*module, kernel->name, kernel->op, machine.target()).write());
  const auto object = std::make_shared<const LoadedObject>(lower_to_object(*module, machine, dump, name));
  for (auto [kernel, plan] : llvm::zip(batch, plans)) {
    LoadedKernel loaded{.plan = std::move(plan), .object = object};
    for (const Phase& phase : loaded.plan.phases) loaded.functions.push_back(object->find(phase.symbol));
    kernel->loaded = std::make_shared<const LoadedKernel>(std::move(loaded));
    Cache::instance().insert(kernel->key, kernel->loaded);
  }
}

void compile_all(llvm::ArrayRef<Distinct*> kernels, const Machine& machine, const Dump& dump) {
  mlir::MLIRContext& context = *kernels.front()->op.getContext();
  load_kernel_dialects(context);
  // This only makes the context lock its tables. Its own pool starts no thread unless it is given work.
  context.enableMultithreading();

  const int64_t threads =
      std::min<int64_t>(machine.target().threads, std::max(1U, std::thread::hardware_concurrency()));
  std::vector<std::vector<Distinct*>> batches(std::min(std::ssize(kernels), threads * kBatchesPerThread));
  for (const auto [number, kernel] : llvm::enumerate(kernels))
    batches[number % batches.size()].push_back(kernel);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t batch = next++; batch < batches.size(); batch = next++) {
      compile_batch(batches[batch], machine, dump, "kernels-" + std::to_string(batch));
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min(threads, std::ssize(batches)); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

LoadedKernels load_kernels(llvm::ArrayRef<ir::KernelOp> kernels, const Machine& machine, const Dump& dump) {
  Cache::instance().drop_expired();
  LoadedKernels result;
  std::unordered_map<std::string, Distinct> distinct;
  std::vector<Distinct*> uses;
  std::vector<Distinct*> missing;
  for (const ir::KernelOp op : kernels) {
    std::string key = machine.key() + text_of(op);
    const auto [entry, is_new] = distinct.try_emplace(key);
    Distinct& kernel = entry->second;
    if (is_new) {
      // A dump should hold the code of every kernel.
      kernel = {op, key, "kernel" + std::to_string(uses.size()),
                dump.enabled() ? nullptr : Cache::instance().find(key)};
      kernel.loaded ? void(++result.reused) : missing.push_back(&kernel);
    }
    uses.push_back(&kernel);
  }
  if (!missing.empty()) compile_all(missing, machine, dump);
  for (const Distinct* kernel : uses) result.kernels.push_back(kernel->loaded);
  return result;
}

}  // namespace braze::codegen
