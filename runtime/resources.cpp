#include "runtime/resources.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <unistd.h>
#include <vector>

namespace braze::runtime {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text, char separator) {
  Words words(1);
  for (const char c : text) {
    if (c == separator) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

Words lines_of(const std::string& path) {
  Words lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

/// "No limit" is spelled "max" or "-1", and neither is a positive number.
std::optional<int64_t> positive(const std::string& word) {
  int64_t number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number > 0 ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> number_in(const std::string& path, size_t position = 0) {
  const Words lines = lines_of(path);
  const Words words = lines.empty() ? Words() : split(lines.front(), ' ');
  return position < words.size() ? positive(words[position]) : std::nullopt;
}

bool lists(const std::string& list, const std::string& item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

/// mountinfo writes a space, a tab or a backslash in a path as a backslash and three octal digits.
std::string unescape(std::string path) {
  for (size_t at = path.find('\\'); at < path.size() && at + 4 <= path.size(); at = path.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(path.data() + at + 1, path.data() + at + 4, code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// The process's cgroup in the v1 hierarchy of a controller, or with "" in the v2 hierarchy.
std::optional<std::string> own_cgroup(const std::string& root, const std::string& controller) {
  for (const std::string& line : lines_of(root + "/proc/self/cgroup")) {
    const Words fields = split(line, ':');  // The id, the controllers, and a path that may hold colons.
    if (fields.size() >= 3 && lists(fields[1], controller))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

/// The folders from `folder`, where the cgroup `top` is mounted, down to `cgroup`. None if it is not below.
Words folders_down_to(const std::string& cgroup, const std::string& top, const std::string& folder) {
  const std::string prefix = top.ends_with('/') ? top : top + "/";
  if (!(cgroup + "/").starts_with(prefix)) return {};
  Words folders = {folder};
  for (const std::string& name : split((cgroup + "/").substr(prefix.size()), '/')) {
    if (name == "..") return {};
    if (!name.empty()) folders.push_back(folders.back() + "/" + name);
  }
  return folders;
}

/// The folders of own_cgroup() and of those of its ancestors that are mounted.
Words cgroup_folders(const std::string& root, const std::string& controller) {
  const std::optional<std::string> cgroup = own_cgroup(root, controller);
  if (!cgroup) return {};
  Words folders;
  for (const std::string& line : lines_of(root + "/proc/self/mountinfo")) {
    // Two ids, the device, what is mounted, where, some options, "-", the type, the source, its options.
    const Words fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    if (controller.empty() ? dash[1] != "cgroup2" : dash[1] != "cgroup" || !lists(dash[3], controller))
      continue;
    const Words found = folders_down_to(*cgroup, unescape(fields[3]), root + unescape(fields[4]));
    folders.insert(folders.end(), found.begin(), found.end());
  }
  return folders;
}

}  // namespace

int64_t read_memory_limit(const std::string& root) {
  int64_t least = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const auto lower_to = [&](std::optional<int64_t> limit) { least = std::min(least, limit.value_or(least)); };
  for (const std::string& folder : cgroup_folders(root, "")) {
    lower_to(number_in(folder + "/memory.max"));
    lower_to(number_in(folder + "/memory.high"));  // Above this one, the kernel stalls the process.
  }
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    lower_to(number_in(folder + "/memory.limit_in_bytes"));
    // This covers the ancestors that a container cannot see.
    for (const std::string& line : lines_of(folder + "/memory.stat")) {
      if (line.starts_with("hierarchical_memory_limit ")) lower_to(positive(split(line, ' ')[1]));
    }
  }
  return least;
}

std::optional<int64_t> read_cpu_quota(const std::string& root) {
  std::optional<int64_t> least;
  const auto lower_to = [&](std::optional<int64_t> time, std::optional<int64_t> period) {
    if (!time || !period) return;
    const int64_t processors = ((*time - 1) / *period) + 1;
    least = std::min(processors, least.value_or(processors));
  };
  for (const std::string& folder : cgroup_folders(root, ""))
    lower_to(number_in(folder + "/cpu.max", 0), number_in(folder + "/cpu.max", 1));
  for (const std::string& folder : cgroup_folders(root, "cpu"))
    lower_to(number_in(folder + "/cpu.cfs_quota_us"), number_in(folder + "/cpu.cfs_period_us"));
  return least;
}

int64_t memory_limit() {
  static const int64_t limit = read_memory_limit("");
  return limit;
}

std::optional<int64_t> cpu_quota() {
  static const std::optional<int64_t> quota = read_cpu_quota("");
  return quota;
}

}  // namespace braze::runtime
