#include "tools/cli/pt2/pickle.h"

namespace braze::cli {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

[[noreturn]] void refuse() { fail("the list of weights is damaged. Copy or save the file again."); }

class Machine {
 public:
  Machine(std::string_view bytes, std::deque<Value>& values) : rest_(bytes), values_(values) {}

  const Value* run() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) step(code);
    return pop(1).front();
  }

 private:
  /// The comments give the names that Python's pickletools has for the codes.
  void step(char code) {
    // clang-format off
    switch (static_cast<unsigned char>(code)) {
      case 0x80: take(1); return;                                            // PROTO
      case 0x95: take(8); return;                                            // FRAME
      case '(': marks_.push_back(stack_.size()); return;                     // MARK
      case 'N': case 0x88: case 0x89: return push({});                       // NONE, NEWTRUE, NEWFALSE
      case 'G': take(8); return push({});                                    // BINFLOAT
      case 'K': return push({Kind::Integer, number(1)});                     // BININT1
      case 'M': return push({Kind::Integer, number(2)});                     // BININT2
      case 'J': return push({Kind::Integer, signed_number(4)});              // BININT
      case 0x8A: return push({Kind::Integer, signed_number(number(1))});     // LONG1
      case 0x8C: case 'C': return push_text(number(1));                      // SHORT_BINUNICODE, SHORT_BINBYTES
      case 'X': case 'B': return push_text(number(4));                       // BINUNICODE, BINBYTES
      case 'c': { const std::string module = line(); return push_global(module, line()); }       // GLOBAL
      case 0x93: { const auto two = pop(2); return push_global(two[0]->text, two[1]->text); }    // STACK_GLOBAL
      case '}': return push({Kind::Dict});                                   // EMPTY_DICT
      case ')': case ']': case 0x8F: return push({Kind::Sequence});          // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
      case 0x85: return push({.kind = Kind::Sequence, .items = pop(1)});     // TUPLE1
      case 0x86: return push({.kind = Kind::Sequence, .items = pop(2)});     // TUPLE2
      case 0x87: return push({.kind = Kind::Sequence, .items = pop(3)});     // TUPLE3
      case 't': case 0x91: return push({.kind = Kind::Sequence, .items = pop_to_mark()});        // TUPLE, FROZENSET
      case 'R': case 0x81: return push({.kind = Kind::Call, .items = pop(2)});                   // REDUCE, NEWOBJ
      case 'a': return append(pop(1));                                       // APPEND
      case 's': return append(pop(2));                                       // SETITEM
      case 'e': case 'u': case 0x90: return append(pop_to_mark());           // APPENDS, SETITEMS, ADDITEMS
      case 'b': pop(1); return;                                              // BUILD, which sets attributes
      case 'Q': return;                                                      // BINPERSID: the ID will do
      case 'q': return remember(number(1));                                  // BINPUT
      case 'r': return remember(number(4));                                  // LONG_BINPUT
      case 0x94: return remember(std::ssize(memo_));                         // MEMOIZE
      case 'h': return recall(number(1));                                    // BINGET
      case 'j': return recall(number(4));                                    // LONG_BINGET
      default: refuse();
    }
    // clang-format on
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) refuse();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::string line() {
    const std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  int64_t number(size_t bytes) { return static_cast<int64_t>(little_endian(take(bytes))); }

  int64_t signed_number(size_t bytes) {
    const int64_t bits = number(bytes);
    const size_t unused = bytes == 0 || bytes >= sizeof(bits) ? 0 : 8 * (sizeof(bits) - bytes);
    return bits << unused >> unused;
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_text(size_t bytes) { push({.kind = Kind::Text, .text = std::string(take(bytes))}); }
  void push_global(const std::string& module, const std::string& name) {
    if (module.size() + name.size() > kMaxNameBytes) refuse();
    push({.kind = Kind::Global, .text = module + "." + name});
  }

  Value& top() {
    if (stack_.empty()) refuse();
    return *stack_.back();
  }

  std::vector<const Value*> pop(size_t count) {
    if (count > stack_.size()) refuse();
    std::vector<const Value*> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void append(const std::vector<const Value*>& items) {
    std::ranges::copy(items, std::back_inserter(top().items));
  }

  void remember(int64_t key) { memo_[key] = &top(); }
  void recall(int64_t key) {
    if (!memo_.contains(key)) refuse();
    stack_.push_back(memo_[key]);
  }

  static constexpr size_t kMaxNameBytes = 1000;

  std::string_view rest_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<int64_t, Value*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) : root_(Machine(bytes, values_).run()) {}

}  // namespace braze::cli
