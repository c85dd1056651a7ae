// Host code that reaches tensor memory without an op.
#include <future>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

using X = const Tensors&;

Tensor boxed(double value) { return torch::scalar_tensor(value); }

TEST(HostMemory, PointersSeePendingResults) {
  lockstep(
      [](X x) {
        const Tensor a = x[0] * 2;
        const Tensor first = boxed(a.const_data_ptr<float>()[3]);
        const Tensor b = (x[0] + 1)[1];
        const Tensor second = boxed(*static_cast<const float*>(b.const_data_ptr()));
        const Tensor c = x[0] - 1;
        const Tensor third = boxed(c.accessor<float, 2>()[2][1]);
        const Tensor d = x[0].exp();
        return Tensors{first, second, third, boxed(*static_cast<const float*>(d.storage().data()))};
      },
      normal({{3, 5}}));
}

TEST(HostMemory, PointersSeePendingWritesThroughAnyAlias) {
  const auto inputs = [](int) {
    const Tensor x = torch::randn({20});
    return Tensors{x, x.narrow(0, 5, 3)};
  };
  lockstep(
      [](X x) {
        x[0].data().mul_(3);
        return Tensors{boxed(*x[1].const_data_ptr<float>())};
      },
      inputs);
}

TEST(HostMemory, WritesComeAfterPendingReads) {
  lockstep(
      [](X x) {
        const Tensor before = x[0] * 2;
        x[0].data_ptr<float>()[0] = 7;
        return Tensors{before, x[0] * 2};
      },
      normal({{20}}));
}

TEST(HostMemory, PointersStayValidWhileOpsGoOn) {
  lockstep(
      [](X x) {
        auto* data = x[0].data_ptr<float>();
        const Tensor before = x[0] * 2;
        data[1] = 5;
        const Tensor after = x[0] * 2;
        x[0].add_(x[1]);
        return Tensors{before + after, boxed(data[2])};
      },
      normal({{20}, {20}}));
}

TEST(HostMemory, PrintingShowsValues) {
  std::vector<std::string> texts;
  lockstep(
      [&](X x) {
        x[1].mul_(2);
        texts.push_back(c10::str(x[0] + 1, (x[0] * 3).t()[1], x[1], x[0].max()));
        return Tensors{x[0] * 2};
      },
      [](int) { return Tensors{torch::randn({2, 3}), torch::randn({4}, torch::kDouble)}; });
  for (size_t i = 0; i < texts.size(); i += 2) EXPECT_EQ(texts[i + 1], texts[i]);
}

TEST(HostMemory, SavingSeesPendingWrites) {
  lockstep(
      [](X x) {
        std::stringstream file;
        torch::save(Tensors{x[0].mul_(2), x[0].exp()}, file);
        Tensors loaded;
        torch::load(loaded, file);
        return loaded;
      },
      normal({{20}}));
}

TEST(HostMemory, BlobsAreReadWhenTheOpIsCalled) {
  EXPECT_TRUE(is_fully_compiled(lockstep(
      [](X x) {
        Tensor total = x[0];
        std::vector<float> buffer(20);
        const Tensor blob = torch::from_blob(buffer.data(), {20});
        for (const float value : {1.0F, 2.0F, 3.0F}) {
          std::ranges::fill(buffer, value);
          total = total * blob + torch::cat({blob, blob}).sum();
        }
        std::ranges::fill(buffer, NAN);
        return Tensors{total};
      },
      normal({{20}}))));
}

TEST(HostMemory, BlobsAreWrittenWhenTheOpIsCalled) {
  lockstep(
      [](X x) {
        std::array<float, 20> buffer{};
        torch::from_blob(buffer.data(), {20}).copy_(x[0] * 2);
        return Tensors{boxed(buffer[19])};
      },
      normal({{20}}));
}

TEST(HostMemory, BlobsMayAliasATensor) {
  const auto inputs = [](int) {
    const Tensor x = torch::randn({20});
    return Tensors{x, torch::from_blob(x.data_ptr(), {20})};
  };
  lockstep(
      [](X x) {
        const Tensor first = x[0].mul_(2) + x[1];
        const Tensor second = x[0] + 1;
        x[1].zero_();
        return Tensors{first, second};
      },
      inputs);
}

TEST(HostMemory, LiteralTensorsDoNotBreakTheGraph) {
  EXPECT_TRUE(is_fully_compiled(lockstep_with_state(
      [] {
        return [step = 0.0F](X x) mutable {
          ++step;
          return Tensors{x[0].exp() * torch::tensor({step, 2 * step}) +
                         torch::tensor(std::vector{step, 1.0F}) + torch::ones({2})};
        };
      },
      normal({{2}}))));
}

TEST(HostMemory, OtherThreadsSeePendingResults) {
  lockstep(
      [](X x) {
        const Tensor y = x[0].exp();
        const Tensor sum = std::async(std::launch::async, [&] { return y.sum(); }).get();
        const Tensor z = x[0] * 2;
        std::vector<float> copy(z.numel());
        at::parallel_for(0, z.numel(), 1, [&](int64_t begin, int64_t end) {
          std::copy(z.const_data_ptr<float>() + begin, z.const_data_ptr<float>() + end, copy.begin() + begin);
        });
        return Tensors{sum, torch::tensor(copy)};
      },
      normal({{40000}}));
}

TEST(HostMemory, LazyClonesKeepTheirValues) {
  lockstep(
      [](X x) {
        const Tensor copy = x[0]._lazy_clone();
        x[0].mul_(2);
        return Tensors{copy + 1, x[0].exp()._lazy_clone().add_(1)};
      },
      normal({{20000}}));
}

}  // namespace
}  // namespace braze::test
