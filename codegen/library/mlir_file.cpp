// A package as text: the graph, with its interface and its weights in an attribute of the module.
#include <llvm/Support/CheckedArithmetic.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>

#include "codegen/library/plain_function.h"
#include "codegen/stages.h"
#include "ir/builder_state.h"

namespace braze::codegen {
namespace {

using mlir::Attribute;
using mlir::func::FuncOp;
using runtime::Source;

constexpr llvm::StringLiteral kAttribute = "braze.library";
constexpr std::array<llvm::StringLiteral, 3> kKinds = {"input", "output", "block"};
constexpr int64_t kMaxBytes = int64_t{1} << 40;

void require(bool condition, const llvm::Twine& problem) {
  if (!condition) throw std::runtime_error((problem + ". Write the file again with `--emit mlir`.").str());
}

struct Writer : mlir::Builder {
  using Builder::Builder;

  template <typename Items, typename Write>
  Attribute list(const Items& items, const Write& write) {
    return getArrayAttr(
        llvm::map_to_vector(items, [&](const auto& item) -> Attribute { return write(item); }));
  }
  Attribute entry(std::initializer_list<mlir::NamedAttribute> fields) { return getDictionaryAttr(fields); }
  Attribute tensor(const runtime::TensorType& type) {
    return entry({{"name", getStringAttr(type.name)},
                  {"dtype", getStringAttr(runtime::kTypeNames[type.dtype])},
                  {"shape", getDenseI64ArrayAttr(type.shape)}});
  }
  Attribute state(const runtime::StateTensor& state) {
    mlir::NamedAttrList fields({{"tensor", tensor(state.type)},
                                {"block", getI64IntegerAttr(state.block)},
                                {"offset", getI64IntegerAttr(state.offset)},
                                {"strides", getDenseI64ArrayAttr(state.strides)}});
    if (!state.is_listed) fields.append("unlisted", getUnitAttr());
    return getDictionaryAttr(fields);
  }
  Attribute source(const Source& source) {
    return entry({{"kind", getStringAttr(kKinds[static_cast<size_t>(source.kind)])},
                  {"number", getI64IntegerAttr(source.number)},
                  {"offset", getI64IntegerAttr(source.offset)}});
  }
  Attribute block(const std::string& bytes) {
    return mlir::DenseElementsAttr::getFromRawBuffer(
        mlir::RankedTensorType::get({std::ssize(bytes)}, getI8Type()), {bytes.data(), bytes.size()});
  }
};

template <typename T>
T as(Attribute attribute, llvm::StringRef name) {
  const auto typed = llvm::dyn_cast_if_present<T>(attribute);
  require(typed != nullptr, "'" + name + "' is missing or malformed in " + kAttribute);
  return typed;
}

template <typename T = mlir::ArrayAttr>
T field(Attribute entry, llvm::StringRef name) {
  return as<T>(as<mlir::DictionaryAttr>(entry, name).get(name), name);
}

int64_t number(Attribute entry, llvm::StringRef name, int64_t limit) {
  const llvm::APInt value = field<mlir::IntegerAttr>(entry, name).getValue();
  require(value.ult(limit), "'" + name + "' is out of range in " + kAttribute);
  return static_cast<int64_t>(value.getZExtValue());
}

template <typename Names>
int32_t choice(Attribute entry, llvm::StringRef name, const Names& names) {
  const llvm::StringRef text = field<mlir::StringAttr>(entry, name);
  const auto* found = llvm::find_if(names, [&](llvm::StringRef known) { return known == text; });
  require(found != names.end(), "'" + text + "' is no " + name);
  return static_cast<int32_t>(found - names.begin());
}

int64_t bounded_product(int64_t a, int64_t b) {
  const int64_t product = llvm::checkedMul(a, b).value_or(kMaxBytes);
  require(a >= 0 && b >= 0 && product < kMaxBytes,
          "a tensor has a negative size, or passes the limit of 1 TiB");
  return product;
}

runtime::TensorType read_tensor(Attribute entry) {
  runtime::TensorType type{field<mlir::StringAttr>(entry, "name").str(),
                           choice(entry, "dtype", runtime::kTypeNames),
                           field<mlir::DenseI64ArrayAttr>(entry, "shape").asArrayRef()};
  std::ignore = std::accumulate(type.shape.begin(), type.shape.end(), type.item_bytes(), bounded_product);
  return type;
}

runtime::StateTensor read_state(Attribute entry, const std::vector<runtime::Block>& blocks) {
  const runtime::StateTensor state{
      read_tensor(field<mlir::DictionaryAttr>(entry, "tensor")), number(entry, "block", std::ssize(blocks)),
      number(entry, "offset", kMaxBytes), field<mlir::DenseI64ArrayAttr>(entry, "strides").asArrayRef(),
      !as<mlir::DictionaryAttr>(entry, "state").contains("unlisted")};
  require(state.strides.size() == state.type.shape.size(), "a state needs one stride for each dim");
  if (state.type.bytes() == 0) return state;
  int64_t last = 0;
  for (const auto [size, stride] : llvm::zip(state.type.shape, state.strides))
    last += bounded_product(size - 1, stride);
  require(state.offset + bounded_product(last + 1, state.type.item_bytes()) <= blocks[state.block].bytes,
          "state '" + state.type.name + "' reaches outside its block");
  return state;
}

Source read_source(Attribute entry, mlir::BlockArgument buffer, runtime::Interface& interface) {
  const auto kind = static_cast<Source::Kind>(choice(entry, "kind", kKinds));
  const auto& tensors = kind == Source::Kind::Input ? interface.inputs : interface.outputs;
  const bool is_block = kind == Source::Kind::Block;
  const Source source{kind,
                      number(entry, "number", is_block ? std::ssize(interface.blocks) : std::ssize(tensors)),
                      number(entry, "offset", kMaxBytes)};
  const int64_t room = is_block ? interface.blocks[source.number].bytes : tensors[source.number].bytes();
  require(
      source.offset + bounded_product(ir::size_of(buffer).pinned(), ir::bytes_of(ir::element_of(buffer))) <=
          room,
      "an argument reaches outside its tensor");
  require(kind != Source::Kind::Input || !is_written(buffer), "the graph writes to an input");
  if (is_block && is_written(buffer)) interface.blocks[source.number].is_written = true;
  return source;
}

void read_interface(Attribute library, FuncOp function, Package& package) {
  const int64_t format = number(library, "format", kMaxBytes);
  if (format > runtime::kFormat)
    throw std::runtime_error("the file has format " + std::to_string(format) +
                             ", from a newer Braze. Upgrade Braze.");
  runtime::Interface& interface = package.interface;
  for (const Attribute entry : field(library, "inputs")) interface.inputs.push_back(read_tensor(entry));
  for (const Attribute entry : field(library, "outputs")) interface.outputs.push_back(read_tensor(entry));
  for (const Attribute entry : field(library, "checks"))
    interface.checks.push_back(as<mlir::StringAttr>(entry, "checks").str());
  for (const Attribute entry : field(library, "blocks")) {
    const auto bytes = as<mlir::DenseIntElementsAttr>(entry, "blocks");
    require(bytes.getElementType().isInteger(8) && bytes.size() < kMaxBytes, "a block must be a list of i8");
    const llvm::ArrayRef<char> raw = bytes.getRawData();
    package.blocks.push_back(bytes.isSplat() ? std::string(bytes.size(), raw.front())
                                             : std::string(raw.begin(), raw.end()));
    interface.blocks.push_back({bytes.size()});
  }
  for (const Attribute entry : field(library, "state"))
    interface.state.push_back(read_state(entry, interface.blocks));
  const mlir::ArrayAttr arguments = field(library, "arguments");
  require(arguments.size() == function.getNumArguments() && function.getNumResults() == 0 &&
              llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<mlir::MemRefType>),
          "the function does not have the arguments that " + kAttribute + " lists");
  for (const auto [entry, buffer] : llvm::zip(arguments, function.getArguments()))
    interface.arguments.push_back(read_source(entry, buffer, interface));
}

/// The passes take a graph as the frontend leaves it.
bool is_from_later_stage(mlir::Operation& op) {
  if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op))
    return !op.getAttrDictionary().empty() || !llvm::hasSingleElement(*kernel.getBody()) ||
           !llvm::isa<ir::MoveOp>(kernel.getBody()->front());
  if (op.hasAttr(ir::kSettingsAttribute)) return true;
  if (llvm::isa<ir::AllocOp>(op)) return !op.getAttrDictionary().empty();
  auto contract = llvm::dyn_cast<ir::ContractOp>(op);
  return contract && contract.getColumns();
}

void check_body(FuncOp function, Package& package) {
  for (mlir::Operation& op : function.front().without_terminator()) {
    require(llvm::isa<ir::BrazeDialect>(op.getDialect()),
            "a graph cannot hold " + op.getName().getStringRef());
    require(!is_from_later_stage(op), "the graph has been through Braze's passes already");
    auto call = llvm::dyn_cast<ir::CallOp>(op);
    if (!call) continue;
    std::vector<std::string>& checks = package.interface.checks;
    if (call.getCallee() == "check" && call.getBuffers().size() == 1 &&
        ir::element_of(call.getBuffers()[0]).isInteger(32)) {
      const std::string message =
          call.getId() < checks.size() ? checks[call.getId()] : "a value is out of range.";
      call.setId(checks.size());
      checks.push_back(message);
    } else {
      package.obstacles.push_back("Braze cannot generate " + call.getCallee().str() +
                                  ". Take its call out of the graph.");
    }
  }
}

}  // namespace

std::string print_package(const Package& package) {
  const mlir::OwningOpRef<mlir::ModuleOp> module = package.graph->module().clone();
  Writer out(module.get().getContext());
  const runtime::Interface& interface = package.interface;
  module.get()->setAttr(
      kAttribute,
      out.entry({{"format", out.getI64IntegerAttr(package.interface.format())},
                 {"inputs", out.list(interface.inputs, std::bind_front(&Writer::tensor, &out))},
                 {"outputs", out.list(interface.outputs, std::bind_front(&Writer::tensor, &out))},
                 {"state", out.list(interface.state, std::bind_front(&Writer::state, &out))},
                 {"arguments", out.list(interface.arguments, std::bind_front(&Writer::source, &out))},
                 {"checks", out.list(interface.checks,
                                     [&](const std::string& text) { return out.getStringAttr(text); })},
                 {"blocks", out.list(package.blocks, std::bind_front(&Writer::block, &out))}}));
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.get().print(stream, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text + '\n';
}

Package parse_package(const std::string& text) {
  Package package;
  ir::Graph::State& state = package.graph->state();
  with_diagnostics(state.context, [&] {
    state.builder.clearInsertionPoint();
    state.module = mlir::parseSourceString<mlir::ModuleOp>(text, &state.context, "line");
    if (!state.module) throw std::runtime_error("this is no valid graph. Correct it");
    const auto functions = llvm::to_vector(state.module->getOps<FuncOp>());
    require(functions.size() == 1 && llvm::hasSingleElement(functions[0]->getRegion(0)),
            "a graph is one function of one block");
    state.function = functions.front();
    if (const Attribute library = state.module.get()->removeAttr(kAttribute)) {
      read_interface(library, state.function, package);
    } else {
      derive_interface(state.function, package);
    }
    check_body(state.function, package);
    state.argument_attributes.clear();
    for (unsigned i = 0; i < state.function.getNumArguments(); ++i)
      state.argument_attributes.push_back(
          state.builder.getDictionaryAttr(mlir::function_interface_impl::getArgAttrs(state.function, i)));
  });
  return package;
}

}  // namespace braze::codegen
