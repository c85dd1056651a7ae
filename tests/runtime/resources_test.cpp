#include "runtime/resources.h"

#include <fstream>

#include <gmock/gmock.h>

#include "tests/support/scratch.h"

namespace braze::runtime {
namespace {

constexpr const char* kV2Mount = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

class Resources : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << "\n";
  }
  void describe(const std::string& cgroups, const std::string& mounts) const {
    write("/proc/self/cgroup", cgroups);
    write("/proc/self/mountinfo", "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
  }
  void set(const std::string& path, const std::string& text) const { write("/sys/fs/cgroup/" + path, text); }

  int64_t memory() const { return read_memory_limit(root_); }
  std::optional<int64_t> quota() const { return read_cpu_quota(root_); }

  void expect_no_limits() const {
    EXPECT_EQ(memory(), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    EXPECT_EQ(quota(), std::nullopt);
  }

 private:
  test::Scratch scratch_;
  std::string root_ = scratch_ / "root";
};

TEST_F(Resources, WithoutProc) { expect_no_limits(); }

TEST_F(Resources, V2OnAHostTakesTheLeastOfTheAncestors) {
  describe("0::/jobs/a:b/step", kV2Mount);
  set("jobs/a:b/step/memory.max", "max");
  set("jobs/a:b/step/cpu.max", "max 100000");
  set("jobs/other/memory.max", "1");
  expect_no_limits();

  set("jobs/memory.max", "9000");
  set("jobs/a:b/memory.max", "7000");
  set("jobs/a:b/step/memory.max", "8000");
  set("jobs/cpu.max", "150000 50000");
  set("jobs/a:b/cpu.max", "400000 100000");
  EXPECT_EQ(memory(), 7000);
  EXPECT_EQ(quota(), 3);
  set("jobs/memory.high", "6000");
  EXPECT_EQ(memory(), 6000);
}

TEST_F(Resources, V2InANamespaceRoundsTheQuotaUp) {
  describe("0::/", kV2Mount);
  set("memory.max", "4096");
  EXPECT_EQ(memory(), 4096);
  for (const auto& [time, processors] : {std::pair{"1000", 1}, {"100000", 1}, {"100001", 2}, {"250000", 3}}) {
    set("cpu.max", std::string(time) + " 100000");
    EXPECT_EQ(quota(), processors) << time;
  }
}

TEST_F(Resources, V1OnAHostBesideAnEmptyV2) {
  describe("5:cpuset:/other\n4:memory:/a/b\n3:cpu,cpuacct:/c\n0::/",
           "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
           "32 30 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
           "33 30 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
           "34 30 0:30 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct");
  set("memory/a/b/memory.limit_in_bytes", "9223372036854771712");
  set("cpu,cpuacct/c/cpu.cfs_quota_us", "-1");
  set("cpu,cpuacct/c/cpu.cfs_period_us", "100000");
  expect_no_limits();

  set("memory/a/memory.limit_in_bytes", "5000");
  set("cpu,cpuacct/c/cpu.cfs_quota_us", "150000");
  EXPECT_EQ(memory(), 5000);
  EXPECT_EQ(quota(), 2);
}

TEST_F(Resources, V1InAContainerWithoutANamespace) {
  describe("4:memory:/docker/1f\n3:cpu:/docker/1f/inner",
           "33 30 0:29 /docker/1f /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"
           "34 30 0:30 /docker/1f /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu");
  set("memory/memory.limit_in_bytes", "5000");
  set("cpu/inner/cpu.cfs_quota_us", "400000");
  set("cpu/inner/cpu.cfs_period_us", "100000");
  EXPECT_EQ(memory(), 5000);
  EXPECT_EQ(quota(), 4);
  set("memory/memory.stat", "cache 1\nhierarchical_memory_limit 3000\nhierarchical_memsw_limit 2");
  EXPECT_EQ(memory(), 3000);
}

TEST_F(Resources, PathsWithSpacesAndBackslashes) {
  describe(R"(0::/a\x2db/c)", R"(30 24 0:26 /a\134x2db /my\040groups rw - cgroup2 none rw)");
  write("/my groups/c/memory.max", "4096");
  EXPECT_EQ(memory(), 4096);
}

TEST_F(Resources, AMountOfAnotherCgroupDoesNotCount) {
  set("memory.max", "4096");
  set("cpu.max", "100000 100000");
  describe("0::/job10", "30 24 0:26 /job1 /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  expect_no_limits();
  describe("0::/../outside", kV2Mount);
  expect_no_limits();
}

TEST_F(Resources, MalformedFilesSetNoLimit) {
  describe("\nnonsense\n0::/", std::string("-\n1 2 3 4 5 - cgroup2\n\n") + kV2Mount);
  for (const char* text : {"", "many", "0 0", "-5 7", "99999999999999999999999 1"}) {
    set("memory.max", text);
    set("cpu.max", text);
    expect_no_limits();
  }
}

TEST_F(Resources, OfThisProcess) {
  EXPECT_GT(memory_limit(), 0);
  EXPECT_EQ(memory_limit(), read_memory_limit("/"));
  EXPECT_EQ(cpu_quota(), read_cpu_quota("/"));
}

}  // namespace
}  // namespace braze::runtime
