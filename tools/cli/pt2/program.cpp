#include "tools/cli/pt2/program.h"

#include "tools/cli/pt2/contents.h"
#include "tools/cli/pt2/weights.h"

namespace braze::cli {
namespace {

constexpr std::pair<int64_t, int64_t> kSchema = {8, 20};

void check_schema(const Json& version) {
  const std::pair found(integer_of(version.at("major")), integer_of(version.at("minor")));
  if (found <= kSchema && found.first == kSchema.first) return;
  fail("the export has schema ", found.first, ".", found.second, ", which is ",
       found > kSchema ? "newer" : "older", " than Braze's ", kSchema.first, ".", kSchema.second, ". ",
       found > kSchema ? "Upgrade Braze, or export" : "Export", " the model with PyTorch " TORCH_VERSION ".");
}

/// They are only labels, so any other form of result just has none.
std::vector<std::string> keys_of_result(const Json& module) {
  try {
    const Json tree =
        parse_json(module.at("module_call_graph").at(0).at("signature").at("out_spec").get<std::string>())
            .at(1);
    const bool is_flat = std::ranges::all_of(tree.at("children_spec"),
                                             [](const Json& child) { return child.at("type").is_null(); });
    return is_flat ? parse_json(tree.at("context").get<std::string>()).get<std::vector<std::string>>()
                   : std::vector<std::string>();
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace

ExportedProgram::ExportedProgram(const Archive& archive, const std::vector<std::string>& given_inputs,
                                 Unfixed unfixed) {
  try {
    read(archive, given_inputs, unfixed);
  } catch (const std::runtime_error&) {
    throw;
  } catch (const std::exception& error) {
    fail("the export is damaged: ", cause_of(error), ".", kExportAgain);
  }
}

void ExportedProgram::read(const Archive& archive, const std::vector<std::string>& given_inputs,
                           Unfixed unfixed) {
  const Contents contents = contents_of(archive);
  const Json program = parse_json(archive.read_text(contents.program));
  check_schema(program.at("schema_version"));
  const Json& module = program.at("graph_module");
  graph_ = std::make_shared<const Graph>(module.at("graph"));

  Weights weights(archive, contents.tensor_lists);
  std::vector<std::string> input_names;
  std::map<std::string, size_t> places;
  for (const Json& spec : items_of(module.at("signature").at("input_specs"))) {
    const auto [kind, fields] = variant_of(spec);
    c10::IValue& argument = arguments_.emplace_back();
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      const std::string name = fields.at(kind + "_name");
      argument = weights.load(name);
      places[c10::str(kind, " ", name)] = arguments_.size() - 1;
      if (kind != "tensor_constant")
        holdings.tensors.push_back({weights.claim_name(name), argument.toTensor()});
      if (!fields.value("persistent", true)) holdings.non_persistent.insert(name);
    } else if (kind == "user_input" && fields.at("arg").contains("as_tensor")) {
      input_names.push_back(names_in(fields.at("arg")).front());
      input_places_.push_back(places[kind + " " + input_names.back()] = arguments_.size() - 1);
    } else if (kind != "constant_input" && !(kind == "user_input" && fields.at("arg").contains("as_none"))) {
      fail("the program has an input that is neither a tensor nor a constant. Export it without that.");
    }
  }
  inputs = choose_inputs(program, input_names, given_inputs, unfixed);

  const std::vector<std::string> keys = keys_of_result(module);
  size_t results = 0;
  for (const Json& spec : items_of(module.at("signature").at("output_specs"))) {
    const auto [kind, fields] = variant_of(spec);
    std::optional<size_t>& updated = updated_.emplace_back();
    if (kind.ends_with("_mutation")) {
      const std::string target = kind.substr(0, kind.rfind('_'));
      updated = places.at(target + " " + fields.at(target + "_name").get<std::string>());
    } else if (kind != "user_output") {
      fail("the program has an output of the kind '", kind, "'. Export it with torch.export.export alone.");
    } else if (results++ < keys.size() && !fields.at("arg").contains("as_none")) {
      output_names.push_back(keys[results - 1]);
    }
  }
}

std::vector<at::Tensor> ExportedProgram::operator()(const std::vector<at::Tensor>& tensors) const {
  torch::jit::Stack arguments = arguments_;
  for (size_t i = 0; i < tensors.size(); ++i) arguments[input_places_.at(i)] = tensors[i];
  const torch::jit::Stack outputs = graph_->run(arguments);
  TORCH_CHECK(outputs.size() == updated_.size(), "the graph does not have the outputs of its signature");
  std::vector<at::Tensor> results;
  std::vector<std::pair<at::Tensor, at::Tensor>> updates;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<size_t> place = updated_[i]) {
      // The new value of one may be the old value of another.
      updates.emplace_back(arguments[*place].toTensor(), outputs[i].toTensor().clone());
    } else if (outputs[i].isScalar()) {
      results.push_back(at::full({}, outputs[i].toScalar(), outputs[i].toScalar().type()));
    } else if (!outputs[i].isNone()) {
      results.push_back(outputs[i].toTensor());
    }
  }
  for (const auto& [target, value] : updates) target.copy_(value);
  return results;
}

}  // namespace braze::cli
