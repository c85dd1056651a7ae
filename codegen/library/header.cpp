#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include "codegen/library/embedded.h"
#include "codegen/library/package.h"

namespace braze::codegen {
namespace {

constexpr llvm::StringLiteral kFunctions = R"(
#ifdef __cplusplus
extern "C" {
#endif

/* Takes the format above, and a number of threads or 0 for all cores. Returns NULL on failure. */
braze_model* @_create(int format, int threads);
void @_destroy(braze_model* model);

/* Why this thread's last failed call failed. */
const char* @_error(void);

/* The names, types and shapes of the tensors. Copy an entry and set its data. count may be NULL. */
const braze_tensor* @_inputs(size_t* count);
const braze_tensor* @_outputs(size_t* count);
const braze_tensor* @_state(size_t* count);

/* These return 0 on success. Calls on one model take turns. */
int @_run(braze_model* model, const braze_tensor* inputs, size_t input_count,
    const braze_tensor* outputs, size_t output_count);
/* These copy the weight or other state that has the tensor's name out of the model, or into it. */
int @_read(braze_model* model, const braze_tensor* tensor);
int @_write(braze_model* model, const braze_tensor* tensor);
)";

constexpr llvm::StringLiteral kDynamicFunctions = R"(
/* A size of -1 above is dynamic: point the entry to a shape of your own. This gives the shape of one output
   for such inputs, whose data it does not use. `shape` has room for that output's rank. */
int @_output_shape(const braze_tensor* inputs, size_t input_count, size_t output, int64_t* shape);
)";

/// Names come from the model, so nothing in them may end the literal or form a trigraph.
void write_literal(llvm::raw_ostream& out, llvm::StringRef text) {
  out << '"';
  for (const unsigned char c : text) {
    if (llvm::isAlnum(c) || llvm::StringRef(" _.-").contains(c)) {
      out << c;
    } else {
      out << '\\' << (c >> 6) << (c >> 3 & 7) << (c & 7);
    }
  }
  out << '"';
}

void write_tensors(llvm::raw_ostream& out, const std::string& prefix,
                   const std::vector<runtime::TensorType>& tensors) {
  out << "\n#define " << prefix << "_COUNT " << tensors.size() << '\n';
  for (size_t i = 0; i < tensors.size(); ++i) {
    out << "#define " << prefix << '_' << i << "_NAME ";
    write_literal(out, tensors[i].name);
    if (!tensors[i].is_dynamic())
      out << "\n#define " << prefix << '_' << i << "_ELEMENTS " << ir::product(tensors[i].shape);
    out << " /* " << tensors[i].text() << " */\n";
  }
}

}  // namespace

std::string write_header(const runtime::Interface& interface, const std::string& name) {
  const std::string macro = llvm::StringRef(name).upper();
  std::string text;
  llvm::raw_string_ostream out(text);
  out << kHeaderBanner << " Compiling again replaces this file. */\n"
      << c_types_header() << "\n#ifndef BRAZE_LIBRARY_" << name << "\n#define BRAZE_LIBRARY_" << name
      << "\n\n#define " << macro << "_FORMAT " << interface.format() << '\n';
  write_tensors(out, macro + "_INPUT", interface.inputs);
  write_tensors(out, macro + "_OUTPUT", interface.outputs);
  const std::string functions = kFunctions.str() + (interface.sizes.empty() ? "" : kDynamicFunctions.str());
  for (const char c : functions) c == '@' ? out << name : out << c;
  out << "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return text;
}

}  // namespace braze::codegen
