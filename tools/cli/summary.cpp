#include "tools/cli/summary.h"

#include "frontend/measure/table.h"
#include "runtime/library/interface.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"

namespace braze::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string section(const std::string& title, const Rows& rows) {
  Rows indented;
  for (const auto& row : rows) indented.push_back({"", printable(row[0]), printable(row[1])});
  return '\n' + title + (rows.empty() ? ": none\n" : ":\n") + internal::format_table(indented, "lll");
}

Rows tensors(const Json& list) {
  Rows rows;
  for (const Json& tensor : list) {
    const std::vector<int64_t> shape = tensor.at("shape");
    rows.push_back(
        {tensor.at("name"), tensor.at("dtype").get<std::string>() + "[" + c10::Join(",", shape) + "]"});
  }
  return rows;
}

std::string dynamic_dims(const Json& summary) {
  Rows rows;
  for (const Json& dim : summary.value("dynamic_dims", Json::array())) {
    const int64_t step = dim.at("step");
    rows.push_back(
        {c10::str("dim ", dim.at("dim").get<int64_t>(), " of ", dim.at("input").get<std::string>()),
         c10::str(dim.at("size").get<std::string>(), ", ", dim.at("lowest").get<int64_t>(), " to ",
                  dim.at("highest").get<int64_t>(), step > 1 ? c10::str(" in steps of ", step) : "")});
  }
  return rows.empty() ? "" : section("Dynamic sizes", rows);
}

/// Equal ones share a line, in the order of their first runs.
Rows steps(const std::vector<std::string>& descriptions) {
  std::map<std::string, int64_t> counts;
  for (const std::string& description : descriptions) ++counts[description];
  Rows rows;
  for (const std::string& description : descriptions) {
    if (const int64_t count = std::exchange(counts[description], 0))
      rows.push_back({c10::str(count, " x"), description});
  }
  return rows;
}

std::string format_text(const Json& summary) {
  const auto size = [&](const char* key) {
    const double kibibytes = summary.at(key).get<double>() / 1024;
    return kibibytes < 1024 ? internal::format_number("%.1f KiB", kibibytes)
                            : internal::format_number("%.1f MiB", kibibytes / 1024);
  };
  const std::string name = summary.at("name");
  const std::vector<std::string> features = summary.at("features");
  Rows fallbacks;
  for (const Json& obstacle : summary.at("fallbacks")) fallbacks.push_back({obstacle, ""});
  return printable(c10::str(
             name.empty() ? "A model"
                          : c10::str("Library '", name, "' of format ", summary.at("format").get<int>()),
             ", for ", summary.at("target").get<std::string>(), " (", c10::Join(" ", features), ") and ",
             summary.at("threads").get<int>(), " threads")) +
         '\n' + section("Inputs", tensors(summary.at("inputs"))) + dynamic_dims(summary) +
         section("Outputs", tensors(summary.at("outputs"))) + section("State", tensors(summary.at("state"))) +
         section(c10::str("Kernels (", summary.at("kernels").get<int64_t>(), ")"),
                 steps(summary.at("steps"))) +
         section("Memory", {{"state", size("state_bytes")},
                            {"prepared weights", size("prepared_bytes")},
                            {"temporaries", size("temporary_bytes")}}) +
         section("Fallbacks", fallbacks);
}

}  // namespace

std::string format_summary(const std::string& summary, bool as_json) {
  try {
    const Json parsed = parse_json(summary);
    if (const int64_t format = parsed.at("format"); format > runtime::kFormat)
      fail("the library has format ", format, ", from a newer Braze. Upgrade Braze.");
    return as_json ? parsed.dump(2) + '\n' : format_text(parsed);
  } catch (const Json::exception& error) {
    fail("the library's summary is damaged: ", cause_of(error), ". Copy or compile it again.");
  }
}

}  // namespace braze::cli
