// Libraries that run without LibTorch; see docs/cli.md.
#pragma once

#include <filesystem>

#include <braze/internal/examples.h>

namespace braze {

struct ExportOptions {
  /// For a CPU, MaxAutotune times the kernels' choices. For a GPU, ReduceOverhead launches a CUDA graph.
  Mode mode = Mode::Default;
  /// The modules and optimizers that a function uses.
  std::vector<Watched> watch{};
  std::string target = "host";  ///< Or "x86-64-v3", "x86-64-v4", "cuda:sm_80" or "cuda:sm_90".
  std::string name{};           ///< The prefix of the C functions; by default, from the file's name.
  int threads = 0;              ///< How many to plan for; by default, LibTorch's.
};

namespace internal {
BRAZE_EXPORT void export_callee(const Callee& callee, const std::filesystem::path& path,
                                const ExportOptions& options);
struct LoadedLibrary;
}  // namespace internal

/// Compiles a model, or a whole training step, into a shared library with a C header beside it. `examples` is
/// a tensor or a std::tuple of arguments. The model and its optimizer are left as they were.
template <typename Model, typename Examples>
void export_library(Model&& model, const Examples& examples, const std::filesystem::path& path,
                    const ExportOptions& options = {}) {
  const bool is_module = !internal::with_model({}, model).empty();
  const c10::AutoGradMode grad_mode(!is_module && c10::GradMode::is_enabled());
  internal::export_callee(internal::callee_of(model, examples, options.watch), path, options);
}

struct TensorSpec {
  std::string name;
  c10::ScalarType dtype = c10::kFloat;
  std::vector<int64_t> shape;  ///< With -1 for a dynamic size.
};

/// A loaded library with a state of its own, which copies of this object share.
class BRAZE_EXPORT Library {
 public:
  /// With 0 threads it takes as many as LibTorch has.
  explicit Library(const std::filesystem::path& path, int threads = 0);

  std::vector<TensorSpec> inputs() const;
  std::vector<TensorSpec> outputs() const;

  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) const;
  /// A number stands for a float64 tensor, as the learning rate is.
  template <typename... Inputs>
  std::vector<at::Tensor> operator()(const Inputs&... inputs) const {
    return run({as_input(inputs)...});
  }

  /// Copies of the weights, the optimizer's state and the random state.
  std::map<std::string, at::Tensor> state() const;
  /// Replaces those that are named: all of them or, on an error, none.
  void set_state(const std::map<std::string, at::Tensor>& state) const;

 private:
  static at::Tensor as_input(const at::Tensor& tensor) { return tensor; }
  static at::Tensor as_input(double number);

  std::shared_ptr<internal::LoadedLibrary> loaded_;
};

/// A library is code: load only those that you trust.
inline Library load(const std::filesystem::path& path, int threads = 0) { return Library(path, threads); }

}  // namespace braze
