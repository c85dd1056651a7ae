// Random programs of views, in-place writes, broadcasts, reductions and matmuls, against eager. They stress
// the order of reads and writes under fusion. `--gtest_shuffle --gtest_repeat=N` tries other seeds.
#include <random>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

/// Works on square matrices of small whole numbers, so every result is exact.
class Program {
 public:
  Program(unsigned seed, Tensors inputs)
      : random_(seed), values_(std::move(inputs)), size_(values_.front().size(0)) {}

  Tensors run() {
    for (int64_t steps = 4 + below(24); steps > 0; --steps)
      below(3) == 0 ? mutate() : values_.push_back(compute().clamp(-9, 9));
    Tensors results = {values_.back() + 1};
    std::ranges::copy_if(values_, std::back_inserter(results), [&](const Tensor&) { return below(4) == 0; });
    return results;
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  /// Mostly a recent value, which makes chains.
  Tensor any() {
    const int64_t count = std::ssize(values_);
    const Tensor& value = values_[count - 1 - below(below(2) == 0 ? count : std::min<int64_t>(count, 2))];
    return below(4) == 0 ? value.t() : value;
  }

  Tensor broadcast() {
    const Tensor value = any();
    const int64_t dim = below(2);
    switch (below(5)) {
      case 0:
        return value.narrow(dim, below(size_), 1);
      case 1:
        return value.sum(dim, /*keepdim=*/below(2) == 0);
      case 2:
        return value.diagonal();
      case 3:
        return value.amax();
      default:
        return value.reshape({-1}).narrow(0, below(size_), size_);
    }
  }

  Tensor compute() {
    const Tensor a = any();
    const Tensor b = any();
    switch (below(10)) {
      case 0:
        return a * b;
      case 1:
        return a - broadcast();
      case 2:
        return a.mm(b);
      case 3:
        return torch::where(a > b, broadcast(), b);
      case 4:
        return a.flip(0) + b;
      case 5:
        return torch::cat({a.narrow(0, 1, size_ - 1), b.narrow(0, 0, 1)});
      case 6:
        // Shared and cheap, so it is recomputed rather than stored.
        values_.push_back(a + 1);
        return values_.back() * b;
      case 7:
        values_.push_back(a.clone());
        return b - a;
      case 8:
        return (a.to(torch::kLong) + b.argmax(1)).to(torch::kFloat);
      default:
        return a.maximum(b).neg();
    }
  }

  void mutate() {
    const Tensor target = any();
    const Tensor source = any();
    const auto base = [](const Tensor& t) {
      return t.is_view() ? t._base().unsafeGetTensorImpl() : t.unsafeGetTensorImpl();
    };
    const Tensor other = base(source) == base(target) ? source.clone() : source;
    const int64_t dim = below(2);
    switch (below(6)) {
      case 0:
        target.copy_(other);
        break;
      case 1:
        target.add_(other, 2).clamp_(-9, 9);
        break;
      case 2:
        target.select(dim, below(size_)).copy_(other.select(1, 0));
        break;
      case 3:
        target.slice(dim, below(2), size_, 2).neg_();
        break;
      case 4:
        target.diagonal().fill_(below(5));
        break;
      default:
        target.sub_(broadcast().clone()).clamp_(-9, 9);
    }
  }

  std::mt19937 random_;
  Tensors values_;
  int64_t size_;
};

TEST(RandomProgram, MatchesEager) {
  constexpr unsigned kPrograms = 60;
  const unsigned first = kPrograms * test_seed();
  for (unsigned seed = first; seed < first + kPrograms && !HasFailure(); ++seed) {
    const int64_t size = std::array{3, 16, 37, 150}.at(seed % 4);
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const auto matrix = [&] { return torch::randint(-3, 4, {size, size}, torch::kFloat); };
    lockstep([&](const Tensors& x) { return Program(seed, x).run(); },
             [&](int) { return Tensors{matrix(), matrix().t().clone(), matrix()}; }, 3);
  }
}

}  // namespace
}  // namespace braze::test
