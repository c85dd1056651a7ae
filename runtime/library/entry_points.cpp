// The C interface. Linking a library puts its own name in the place of "braze_library".
#include <cstdio>
#include <stdexcept>

#include "runtime/library/model.h"

using braze::runtime::Model;

extern "C" const braze::runtime::Image braze_image;

namespace {

using namespace braze::runtime;

struct Library {
  Library() {
    transfer(reader, contents);
    for (const TensorType& type : contents.interface.inputs) inputs.push_back(type.describe());
    for (const TensorType& type : contents.interface.outputs) outputs.push_back(type.describe());
    for (const StateTensor& tensor : contents.interface.state) {
      if (tensor.is_listed) state.push_back(tensor.type.describe());
    }
  }

  ImageReader reader{braze_image.contents, braze_image.kernels};  ///< It is left at the program.
  Contents contents;
  std::vector<braze_tensor> inputs;
  std::vector<braze_tensor> outputs;
  std::vector<braze_tensor> state;
};

const Library& library() {
  static const Library instance;
  return instance;
}

// A string's destructor would keep the library from being unloaded.
thread_local std::array<char, 1024> last_error;

template <typename Work>
int guarded(const Work& work) noexcept {
  const auto fail = [](const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s", message);
    return 1;
  };
  try {
    work();
    return 0;
  } catch (const std::bad_alloc&) {
    return fail("there is not enough memory. Free some, or compile for smaller inputs.");
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}

template <typename T>
T& require(T* pointer) {
  if (pointer == nullptr) throw std::invalid_argument("an argument is NULL. Pass a model and its tensors.");
  return *pointer;
}

Model& model_of(braze_model* model) { return require(reinterpret_cast<Model*>(model)); }

std::span<const braze_tensor> tensors(const braze_tensor* first, size_t count) {
  return {count > 0 ? &require(first) : nullptr, count};
}

const braze_tensor* list(const std::vector<braze_tensor> Library::* member, size_t* count) {
  std::span<const braze_tensor> found;
  guarded([&] { found = library().*member; });
  if (count != nullptr) *count = found.size();
  return found.data();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* braze_library_error() { return last_error.data(); }

const braze_tensor* braze_library_inputs(size_t* count) { return list(&Library::inputs, count); }
const braze_tensor* braze_library_outputs(size_t* count) { return list(&Library::outputs, count); }
const braze_tensor* braze_library_state(size_t* count) { return list(&Library::state, count); }

braze_model* braze_library_create(int format, int threads) {
  Model* model = nullptr;
  guarded([&] {
    if (const int own = library().contents.interface.format(); format != own) {
      throw std::invalid_argument("the library has format " + std::to_string(own) +
                                  ", but the caller expects " + std::to_string(format) +
                                  ". Build the caller with the library's own header.");
    }
    model = new Model(library().contents, library().reader, braze_image.blocks, threads);
  });
  return reinterpret_cast<braze_model*>(model);
}

void braze_library_destroy(braze_model* model) { delete reinterpret_cast<Model*>(model); }

int braze_library_run(braze_model* model, const braze_tensor* inputs, size_t input_count,
                      const braze_tensor* outputs, size_t output_count) {
  return guarded([&] { model_of(model).run(tensors(inputs, input_count), tensors(outputs, output_count)); });
}

int braze_library_output_shape(const braze_tensor* inputs, size_t input_count, size_t output,
                               int64_t* shape) {
  return guarded([&] {
    const Choice choice = choose_checked(library().contents.interface, tensors(inputs, input_count));
    if (output >= choice.outputs.size())
      throw std::invalid_argument("the library has no output " + std::to_string(output) +
                                  ". They count from 0.");
    const std::vector<int64_t>& sizes = choice.outputs[output].shape;
    if (!sizes.empty()) std::ranges::copy(sizes, &require(shape));
  });
}

int braze_library_read(braze_model* model, const braze_tensor* tensor) {
  return guarded([&] { model_of(model).read(require(tensor)); });
}

int braze_library_write(braze_model* model, const braze_tensor* tensor) {
  return guarded([&] { model_of(model).write(require(tensor)); });
}
}
#pragma GCC visibility pop
