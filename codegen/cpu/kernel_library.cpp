#include "codegen/cpu/kernel_library.h"

#include <atomic>
#include <future>
#include <mutex>
#include <unordered_map>

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/BLAKE3.h>

#include "codegen/cpu/kernel_archive.h"
#include "runtime/affinity.h"
#include "runtime/resources.h"

namespace braze::codegen {
namespace {

// Kernels are compiled in batches, since each module has a fixed cost.
constexpr int64_t kBatchesPerThread = 3;

/// The kernels of the programs that are alive, by a digest of their text.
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

void compile_batch(llvm::ArrayRef<Distinct*> batch, const Machine& machine, const Dump& dump,
                   const std::string& name) {
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(batch.front()->op.getContext()));
  std::vector<KernelPlan> plans;
  for (const Distinct* kernel : batch)
    plans.push_back(KernelWriter(*module, kernel->name, kernel->op, machine.target()).write());
  const auto object = std::make_shared<const LoadedObject>(lower_kernels(*module, machine, dump, name));
  for (auto [kernel, plan] : llvm::zip(batch, plans)) {
    kernel->loaded = std::make_shared<const LoadedKernel>(std::move(plan), object);
    Cache::instance().insert(kernel->key, kernel->loaded);
  }
}

void compile_all(llvm::ArrayRef<Distinct*> kernels, const Machine& machine, const Dump& dump,
                 bool uses_one_core) {
  mlir::MLIRContext& context = *kernels.front()->op.getContext();
  load_kernel_dialects(context);
  // This only makes the context lock its tables. Its own pool starts no thread unless it is given work.
  context.enableMultithreading();

  const runtime::Processors processors = runtime::processors_for_helpers();
  const int64_t threads =
      uses_one_core
          ? 1
          : runtime::within_cpu_quota(std::min<int64_t>(machine.target().threads, std::ssize(processors)));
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
  for (int64_t i = 1; i < std::min(threads, std::ssize(batches)); ++i) {
    helpers.push_back(std::async(std::launch::async, [&, hints = ir::SizeScope::symbols()] {
      const ir::SizeScope scope(hints);
      runtime::run_on(processors);
      work();
    }));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

/// Gives the missing kernels their code from the entry. Returns false if that is damaged or does not link.
bool restore(const DiskCache& disk, const std::string& entry, llvm::ArrayRef<Distinct*> distinct) {
  const std::optional<std::string> archive = disk.read(entry);
  if (!archive) return false;
  KernelList restored;
  try {
    restored = restore_kernels(*archive);
  } catch (const std::exception&) {
    return false;
  }
  if (restored.size() != distinct.size()) return false;
  for (auto [kernel, loaded] : llvm::zip(distinct, restored)) {
    if (!kernel->loaded) Cache::instance().insert(kernel->key, kernel->loaded = loaded);
  }
  return true;
}

std::string digest_of(const Machine& machine, ir::KernelOp kernel) {
  std::string text = machine.key() + (kernel.getBand() ? " band " : " ") + text_of(kernel);
  // The emitters choose tiles by them.
  for (const int64_t hint : ir::has_symbols(kernel) ? ir::SizeScope::symbols() : ir::Ints())
    text += " " + std::to_string(hint);
  return llvm::toStringRef(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text))).str();
}

}  // namespace

LoadedKernel::LoadedKernel(KernelPlan written, std::shared_ptr<const LoadedObject> code)
    : plan(std::move(written)), object(std::move(code)) {
  for (const Phase& phase : plan.phases) functions.push_back(object->find(phase.symbol));
}

LoadedKernels load_kernels(llvm::ArrayRef<ir::KernelOp> kernels, const Machine& machine, const Dump& dump,
                           const DiskCache& disk, const Loading& loading) {
  // Kernels outlive their graph in the caches, so they may assume nothing of its sizes.
  const ir::SizeScope scope(ir::SizeScope::symbols());
  // A dump should hold the code of every kernel.
  const bool reuses = loading.reuses && !dump.enabled();
  Cache::instance().drop_expired();
  std::unordered_map<std::string, Distinct> by_key;
  std::vector<Distinct*> distinct;
  std::vector<Distinct*> uses;
  std::string all_keys;
  for (const ir::KernelOp op : kernels) {
    const std::string key = digest_of(machine, op);
    const auto [entry, is_new] = by_key.try_emplace(key);
    if (is_new) {
      entry->second = {op, key, loading.prefix + std::to_string(uses.size()),
                       reuses ? Cache::instance().find(key) : nullptr};
      distinct.push_back(&entry->second);
      all_keys += key;
    }
    uses.push_back(&entry->second);
  }

  auto missing = llvm::filter_to_vector(distinct, [](const Distinct* kernel) { return !kernel->loaded; });
  const bool uses_disk = disk.enabled() && reuses && !distinct.empty();
  const std::string entry = uses_disk ? DiskCache::name_for(all_keys) : "";
  if (uses_disk && !missing.empty() && restore(disk, entry, distinct)) missing.clear();
  if (!missing.empty()) compile_all(missing, machine, dump, loading.uses_one_core);
  const auto loaded = [](llvm::ArrayRef<Distinct*> list) {
    KernelList result;
    for (const Distinct* kernel : list) result.push_back(kernel->loaded);
    return result;
  };
  if (uses_disk && (!missing.empty() || !disk.has(entry)))
    disk.write(entry, archive_kernels(loaded(distinct)));
  return {loaded(uses), std::ssize(distinct) - std::ssize(missing)};
}

std::string print_kernels(llvm::ArrayRef<ir::KernelOp> kernels, const Machine& machine, CodeForm form) {
  if (kernels.empty()) return "";
  mlir::MLIRContext& context = *kernels.front()->getContext();
  load_kernel_dialects(context);
  const mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  llvm::StringSet<> seen;
  for (const auto [number, kernel] : llvm::enumerate(kernels)) {
    if (seen.insert(digest_of(machine, kernel)).second)
      KernelWriter(*module, "kernel" + std::to_string(number), kernel, machine.target()).write();
  }
  return lower_kernels(*module, machine, Dump(""), "kernels", form)->getBuffer().str();
}

}  // namespace braze::codegen
