#include <filesystem>
#include <fstream>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Variable {
 public:
  Variable(const char* name, const std::string& value)
      : name_(name), before_(c10::utils::get_env(name).value_or("")) {
    setenv(name, value.c_str(), /*replace=*/1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { setenv(name_, before_.c_str(), /*replace=*/1); }

 private:
  const char* name_;
  std::string before_;
};

struct Warnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
  std::vector<std::string> messages;
};

Tensor double_and_sum(const Tensor& x) { return x.mul_(2).sum(); }

TEST(Settings, DisableRunsEagerly) {
  const Variable disable("BRAZE_DISABLE", "1");
  const auto fast = compile(double_and_sum);
  for (int call = 0; call < kCalls; ++call) EXPECT_EQ(fast(torch::ones({8})).item<float>(), 16);
  EXPECT_EQ(fast.stats().calls, kCalls);
  EXPECT_EQ(fast.stats().compiled_calls, 0);
  EXPECT_THAT(fast.explain(), HasSubstr("BRAZE_DISABLE"));
}

TEST(Settings, DumpWritesEveryStage) {
  const fs::path folder = fs::path(testing::TempDir()) / c10::str("braze dump ", getpid());
  const Variable dump("BRAZE_DUMP", folder);
  const auto fast = compile(double_and_sum);
  for (const int64_t size : {8, 8, 9, 9}) fast(torch::ones({size}));
  for (const char* name :
       {"00-lower.mlir", "16-plan-memory.mlir", "kernels-0.mlir", "kernels-0.ll", "kernels-0.s"}) {
    EXPECT_GT(fs::file_size(folder / "graph-0" / name), 0) << name;
  }
  std::stringstream text;
  text << std::ifstream(folder / "graph-1" / "12-fuse.mlir").rdbuf();
  EXPECT_THAT(text.str(), HasSubstr("braze.kernel"));
  fs::remove_all(folder);
}

TEST(Settings, DiskCacheOutlivesItsFunctions) {
  const fs::path folder = fs::temp_directory_path() / ("braze-cache-" + std::to_string(getpid()));
  const Variable where("BRAZE_CACHE_DIR", folder);
  const Variable limit("BRAZE_CACHE_MB", "1");
  const auto hits = [] {
    return lockstep([](const Tensors& x) { return Tensors{x[0].sin().softmax(0)}; }, normal({{41}}))
        .cache_hits;
  };
  EXPECT_EQ(hits(), 0);
  EXPECT_GT(hits(), 0);
  fs::resize_file(fs::directory_iterator(folder)->path(), 200);
  EXPECT_EQ(hits(), 0);
  fs::remove_all(folder);
}

TEST(Settings, BadValuesNameTheVariable) {
  for (const auto& [name, value] :
       {std::pair("BRAZE_DISABLE", "maybe"), std::pair("BRAZE_DUMP", "/dev/null/folder")}) {
    const Variable variable(name, value);
    EXPECT_THAT(error_of([] { compile(double_and_sum); }), HasSubstr(c10::str(name, " is '", value, "'")));
  }
}

TEST(Settings, CompilerFailureWarnsOnceAndRunsEagerly) {
  const Variable lenient("BRAZE_STRICT", "0");
  const Variable cpu("BRAZE_CPU", "no-such-processor");
  Warnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
  const auto fast = compile(double_and_sum);
  const Tensor x = torch::ones({8});
  for (int call = 1; call <= kCalls; ++call) EXPECT_EQ(fast(x).item<float>(), 8 << call);
  EXPECT_THAT(warnings.messages, testing::ElementsAre(HasSubstr("no-such-processor")));
  EXPECT_EQ(fast.stats().compiled_calls, 0);
  EXPECT_THAT(fast.explain(), HasSubstr("compiling failed"));
}

TEST(Settings, StrictTurnsCompilerFailureIntoAnError) {
  const Variable cpu("BRAZE_CPU", "no-such-processor");
  const auto fast = compile(double_and_sum);
  const Tensor x = torch::ones({8});
  fast(x);
  EXPECT_THAT(error_of([&] { fast(x); }), HasSubstr("BRAZE_STRICT"));
  EXPECT_TRUE(matches(x, torch::full({8}, 4.0)));
}

}  // namespace
}  // namespace braze::test
