// Loads a library through its C interface alone, which is what keeps those of earlier releases working.
#include <dlfcn.h>

#include <braze/library.h>
#include <nlohmann/json.hpp>

#include "codegen/library/package.h"
#include "frontend/support/interpreter.h"
#include "runtime/resources.h"

namespace braze {
namespace internal {
namespace {

namespace fs = std::filesystem;

constexpr c10::ScalarType kTypes[] = {c10::kBool, c10::kByte,     c10::kChar, c10::kShort, c10::kInt,
                                      c10::kLong, c10::kBFloat16, c10::kHalf, c10::kFloat, c10::kDouble};

/// For a path that it has seen, the loader gives the old library even if the file is a new one. So each load
/// spells its path in another way.
std::string unseen_spelling(const fs::path& path) {
  static std::atomic<uint64_t> loads = 0;
  std::string spelling = fs::absolute(path).parent_path().string() + "/";
  for (uint64_t bits = ++loads; bits != 0; bits /= 2) spelling += bits % 2 == 0 ? "/" : "./";
  return spelling + path.filename().string();
}

}  // namespace

struct LoadedLibrary {
  using List = const braze_tensor* (*)(size_t*);
  using Access = int (*)(braze_model*, const braze_tensor*);

  LoadedLibrary(const fs::path& path, int threads) {
    const nlohmann::json summary =
        nlohmann::json::parse(codegen::read_summary(path), nullptr, /*allow_exceptions=*/false);
    if (!summary.is_object() || !summary.contains("format") || !summary["format"].is_number_integer() ||
        !summary.contains("name") || !summary["name"].is_string())
      throw std::runtime_error("the library is damaged. Copy or compile it again.");
    const int format = summary["format"];
    if (format > runtime::kFormat)
      throw std::runtime_error(
          c10::str("the library has format ", format, ", from a newer Braze. Upgrade Braze."));
    name = summary["name"];
    code.reset(dlopen(unseen_spelling(path).c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!code)
      throw std::runtime_error(
          c10::str(dlerror(), ". Compile it again with `--emit so`, on this kind of system."));
    error = find<decltype(error)>("_error");
    run = find<decltype(run)>("_run");
    if (format >= 2) output_shape = find<decltype(output_shape)>("_output_shape");
    read = find<Access>("_read");
    write = find<Access>("_write");
    inputs = list("_inputs");
    outputs = list("_outputs");
    state = list("_state");
    const auto destroy = find<void (*)(braze_model*)>("_destroy");
    model = {find<braze_model* (*)(int, int)>("_create")(format, threads), destroy};
    if (!model) throw std::runtime_error(error());
  }

  template <typename Function>
  Function find(const char* suffix) const {
    void* symbol = dlsym(code.get(), (name + suffix).c_str());
    if (symbol == nullptr)
      throw std::runtime_error("the library lacks " + name + suffix + ". Compile it again.");
    return reinterpret_cast<Function>(symbol);
  }

  std::span<const braze_tensor> list(const char* suffix) const {
    size_t count = 0;
    const braze_tensor* first = find<List>(suffix)(&count);
    return {first, count};
  }

  std::string name;
  std::unique_ptr<void, int (*)(void*)> code{nullptr, dlclose};
  std::unique_ptr<braze_model, void (*)(braze_model*)> model{nullptr, nullptr};
  const char* (*error)() = nullptr;
  int (*run)(braze_model*, const braze_tensor*, size_t, const braze_tensor*, size_t) = nullptr;
  int (*output_shape)(const braze_tensor*, size_t, size_t,
                      int64_t*) = nullptr;  ///< Null if all shapes are fixed.
  Access read = nullptr;
  Access write = nullptr;
  std::span<const braze_tensor> inputs;
  std::span<const braze_tensor> outputs;
  std::span<const braze_tensor> state;
};

}  // namespace internal

namespace {

using internal::kTypes;

TensorSpec spec_of(const braze_tensor& tensor) {
  return {tensor.name, kTypes[tensor.dtype], {tensor.shape, tensor.shape + tensor.rank}};
}

std::vector<TensorSpec> specs_of(std::span<const braze_tensor> tensors) {
  std::vector<TensorSpec> specs;
  std::ranges::transform(tensors, std::back_inserter(specs), spec_of);
  return specs;
}

at::Tensor allocate(const braze_tensor& like) {
  return at::empty({like.shape, static_cast<size_t>(like.rank)},
                   at::dtype(kTypes[like.dtype]).device(c10::kCPU));
}

at::Tensor dense(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.defined() && tensor.is_cpu() && tensor.layout() == c10::kStrided,
              "braze: a library takes only dense CPU tensors. Convert the others.");
  return tensor.detach().resolve_neg().contiguous();
}

/// The tensor must be dense, and outlive the result.
braze_tensor describe(const at::Tensor& tensor, const char* name = nullptr) {
  return {name, static_cast<int32_t>(std::ranges::find(kTypes, tensor.scalar_type()) - kTypes),
          static_cast<int32_t>(tensor.dim()), tensor.sizes().data(),
          const_cast<void*>(tensor.const_data_ptr())};
}

const internal::LoadedLibrary& require(const std::shared_ptr<internal::LoadedLibrary>& loaded) {
  TORCH_CHECK(loaded != nullptr, "braze: this library was moved from. Use the object that it was moved to.");
  return *loaded;
}

}  // namespace

Library::Library(const std::filesystem::path& path, int threads) {
  try {
    loaded_ = std::make_shared<internal::LoadedLibrary>(
        path, threads != 0 ? threads : runtime::within_cpu_quota(at::get_num_threads()));
  } catch (const std::runtime_error& error) {
    TORCH_CHECK(false, "braze: ", path.string(), ": ", error.what());
  }
}

at::Tensor Library::as_input(double number) { return at::scalar_tensor(number, c10::kDouble); }

std::vector<TensorSpec> Library::inputs() const { return specs_of(require(loaded_).inputs); }
std::vector<TensorSpec> Library::outputs() const { return specs_of(require(loaded_).outputs); }

std::vector<at::Tensor> Library::run(const std::vector<at::Tensor>& inputs) const {
  const internal::LoadedLibrary& library = require(loaded_);
  std::vector<at::Tensor> kept;
  std::vector<at::Tensor> outputs;
  std::vector<braze_tensor> described;
  described.reserve(inputs.size() + library.outputs.size());
  for (const at::Tensor& input : inputs) described.push_back(describe(kept.emplace_back(dense(input))));
  for (braze_tensor like : library.outputs) {
    std::vector<int64_t> shape(like.shape, like.shape + like.rank);
    TORCH_CHECK(library.output_shape == nullptr ||
                    library.output_shape(described.data(), inputs.size(), outputs.size(), shape.data()) == 0,
                "braze: ", library.error());
    like.shape = shape.data();
    described.push_back(describe(outputs.emplace_back(allocate(like))));
  }
  const internal::InterpreterUnlocked unlocked;
  const int status = library.run(library.model.get(), described.data(), inputs.size(),
                                 described.data() + inputs.size(), outputs.size());
  TORCH_CHECK(status == 0, "braze: ", library.error());
  return outputs;
}

std::map<std::string, at::Tensor> Library::state() const {
  const internal::LoadedLibrary& library = require(loaded_);
  std::map<std::string, at::Tensor> state;
  for (const braze_tensor& like : library.state) {
    const braze_tensor target = describe(state[like.name] = allocate(like), like.name);
    TORCH_CHECK(library.read(library.model.get(), &target) == 0, "braze: ", library.error());
  }
  return state;
}

void Library::set_state(const std::map<std::string, at::Tensor>& state) const {
  const internal::LoadedLibrary& library = require(loaded_);
  std::map<std::string, at::Tensor> checked;
  for (const auto& [name, tensor] : state) {
    const auto found =
        std::ranges::find_if(library.state, [&](const braze_tensor& t) { return name == t.name; });
    checked[name] = dense(tensor);
    if (found == library.state.end()) {
      // It may be a non-persistent buffer, which is not listed. A read has the library check its name and
      // type.
      const at::Tensor scratch = at::empty_like(checked[name]);
      const braze_tensor trial = describe(scratch, name.c_str());
      TORCH_CHECK(library.read(library.model.get(), &trial) == 0, "braze: ", library.error());
      continue;
    }
    const runtime::TensorType wanted{name, found->dtype, spec_of(*found).shape};
    const runtime::TensorType given{name, describe(checked[name]).dtype, tensor.sizes().vec()};
    TORCH_CHECK(given.text() == wanted.text(), "braze: state '", name, "' is ", given.text(),
                ", but the library has ", wanted.text(), ". Pass that, or compile it again.");
  }
  for (const auto& [name, tensor] : checked) {
    const braze_tensor source = describe(tensor, name.c_str());
    TORCH_CHECK(library.write(library.model.get(), &source) == 0, "braze: ", library.error());
  }
}

}  // namespace braze
