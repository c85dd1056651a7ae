// The command's readers on mutated files. Each must give a value or a std::exception; under tools/sanitize, a
// wrong access fails too. --gtest_shuffle with --gtest_repeat tries other mutations.
#include <fstream>
#include <random>

#include "frontend/export/export.h"
#include "tests/support/lockstep.h"
#include "tests/support/scratch.h"
#include "tools/cli/archive.h"
#include "tools/cli/given_inputs.h"
#include "tools/cli/model_file.h"
#include "tools/cli/pt2/arithmetic.h"
#include "tools/cli/summary.h"
#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

const Path kFixtures = BRAZE_FIXTURES;

class Readers : public testing::Test {
 protected:
  size_t below(size_t limit) { return random_() % limit; }

  /// Changes a few of the bytes from `first` on.
  std::string mutated(std::string bytes, size_t first = 0) {
    constexpr std::string_view kTokens[] = {"-", "0", "1", "9", "99999999999",      "9223372036854775807",
                                            "(", ")", ",", "'", "\xFF\xFF\xFF\x7F", "**",
                                            "//"};
    for (size_t edits = 1 + below(2); edits > 0 && bytes.size() > first; --edits) {
      const size_t place = first + below(bytes.size() - first);
      const std::string_view token = kTokens[below(std::size(kTokens))];
      // clang-format off
      switch (below(8)) {
        case 0: bytes.resize(place); break;
        case 1: bytes.erase(place, 1 + below(4)); break;
        case 2: bytes.insert(place, token); break;
        case 3: case 4: bytes.replace(place, token.size(), token); break;
        default: bytes[place] = static_cast<char>(random_());
      }
      // clang-format on
    }
    return bytes;
  }

  /// Replaces one value by an awkward one, or by another from the same tree.
  std::string mutated(Json tree) {
    std::vector<Json*> nodes = {&tree};
    for (size_t next = 0; next < nodes.size(); ++next) {
      if (!nodes[next]->is_structured()) continue;
      for (Json& child : *nodes[next]) nodes.push_back(&child);
    }
    const Json awkward = {0,          1,   -1, 2,       7,    100,           INT64_MAX,     INT64_MIN,
                          UINT64_MAX, 0.5, "", nullptr, true, Json::array(), Json::object()};
    Json value = below(2) == 0 ? awkward[below(awkward.size())] : *nodes[below(nodes.size())];
    *nodes[below(nodes.size())] = std::move(value);
    return tree.dump();
  }

  Path stored(const std::string& contents) const {
    std::ofstream(scratch_ / "file", std::ios::binary) << contents;
    return scratch_ / "file";
  }

  /// Both outcomes must occur, or the mutations show nothing.
  static void survives(int rounds, const std::function<void()>& read) {
    int refused = 0;
    for (int round = 0; round < rounds; ++round) {
      try {
        read();
      } catch (const std::exception&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, rounds);
  }

  test::Scratch scratch_;

 private:
  std::mt19937_64 random_{test::test_seed()};
};

TEST_F(Readers, NpyKeepsEachTypeAndShape) {
  for (const auto dtype : {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf,
                           at::kFloat, at::kDouble}) {
    for (const auto& shape : std::vector<std::vector<int64_t>>{{}, {0}, {5}, {2, 0, 3}, {3, 1, 4}}) {
      const at::Tensor tensor = at::randint(100, shape).to(dtype);
      const at::Tensor read = parse_npy(format_npy(tensor));
      EXPECT_TRUE(read.scalar_type() == dtype && read.equal(tensor)) << dtype << shape;
    }
  }
}

TEST_F(Readers, Npy) {
  const std::string file = format_npy(at::ones({2, 3}));
  survives(5000, [&] { EXPECT_LE(parse_npy(mutated(file)).nbytes(), file.size()); });
}

TEST_F(Readers, Safetensors) {
  const Json header = Json::parse(R"({"a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
                                      "b": {"dtype": "BOOL", "shape": [], "data_offsets": [24, 25]}})");
  const auto file_with = [](const std::string& text) {
    const uint64_t bytes = text.size();
    return std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes)) + text + std::string(25, 3);
  };
  survives(2000, [&] { parse_safetensors(mutated(file_with(header.dump()))); });
  survives(2000, [&] { parse_safetensors(file_with(mutated(header))); });
}

TEST_F(Readers, Types) {
  survives(2000, [&] { parse_input(mutated(std::string("f32[1,0,2]"), 3)); });
}

TEST_F(Readers, Expressions) {
  const auto five = [](const std::string&) { return 5; };
  const std::pair<std::string, int64_t> cases[] = {
      {"Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))", 9},
      {"-7 // 2 + 10 * (-7 % 3) - -2**2", 20},
      {"2**3**2 - 3 - 2", 507},
      {"1 < L['x'].size()[0] <= 4 or math.ceil(s0 / 2) == 3 and not max(1, s1) != 5", 1},
      {"3 > 2 > 1 and 2 * s0 % 4 == 0", 0}};
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(evaluate(text, five).toScalar().toLong(), value) << text;
    survives(1000, [&] { evaluate(mutated(text), five); });
  }
  EXPECT_THROW(evaluate(std::string(100000, '('), five), std::runtime_error);
  EXPECT_THROW(evaluate("2**62 * 2", five), std::runtime_error);
}

void open_and_call(const Path& path) {
  const internal::Subject subject = open_model(path, {"f32[3,4]"}, Unfixed::Refuse);
  subject.call(internal::tensors_of(subject.inputs));
}

TEST_F(Readers, ZipOfAnExport) {
  const std::string file = read_file(kFixtures / "model.pt2");
  survives(300, [&] { open_and_call(stored(mutated(file, file.find("PK\1\2")))); });
}

TEST_F(Readers, JsonOfAnExport) {
  const Archive original(kFixtures / "model.pt2");
  for (const std::string changed : {"models/model.json", "data/weights/model_weights_config.json"}) {
    const Json tree = Json::parse(original.read_text(changed));
    survives(400, [&] {
      caffe2::serialize::PyTorchStreamWriter writer(scratch_ / "model.pt2");
      for (const std::string& name : original.names()) {
        const std::string contents = name == changed ? mutated(tree) : original.read_text(name);
        if (!name.starts_with(".data")) writer.writeRecord(name, contents.data(), contents.size());
      }
      writer.writeEndOfFile();
      open_and_call(scratch_ / "model.pt2");
    });
  }
}

TEST_F(Readers, InterfaceOfAGraph) {
  const std::string text = read_file(kFixtures / "format-1/classifier.mlir");
  const size_t body = text.find("func.func");
  survives(500, [&] {
    internal::export_as(codegen::Product::Mlir, mutated(text.substr(0, body)) + text.substr(body),
                        "/dev/null", {});
  });
}

TEST_F(Readers, SummaryOfALibrary) {
  const std::string file = read_file(kFixtures / "format-1/trainer.so");
  constexpr size_t kHeaders = 2000;
  survives(200,
           [&] { internal::summarize_library(stored(mutated(file.substr(0, 600)) + file.substr(600))); });
  survives(200, [&] { internal::summarize_library(stored(mutated(file, file.size() - kHeaders))); });
  const Json summary = Json::parse(internal::summarize_library(kFixtures / "format-1/trainer.so"));
  survives(500, [&] { format_summary(mutated(summary), false); });
}

}  // namespace
}  // namespace braze::cli
