// LibTorch takes two words of its Mersenne twister for each element, through a call. That is a tenth of a
// small transformer's training step.
#include "frontend/execution/bernoulli.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "frontend/storage/memory.h"
#include "frontend/support/switches.h"

#ifdef __x86_64__
#define BRAZE_FOR_EACH_TARGET [[gnu::target_clones("avx2", "default")]]
#else
#define BRAZE_FOR_EACH_TARGET
#endif

namespace braze::internal {
namespace {

constexpr int64_t kWords = at::MERSENNE_STATE_N;
constexpr int64_t kShift = at::MERSENNE_STATE_M;
constexpr int kFractionBits = 53;
/// Below this, copying the generator's state costs more than the blocks gain.
constexpr int64_t kFewElements = 128;

uint32_t twisted(uint32_t word, uint32_t next, uint32_t far) {
  const uint32_t joined = (word & at::UMASK) | (next & at::LMASK);
  return far ^ (joined >> 1) ^ (at::MATRIX_A & -(next & 1));
}

BRAZE_FOR_EACH_TARGET void renew(uint32_t* state) {
  for (int64_t i = 0; i < kWords - kShift; ++i) state[i] = twisted(state[i], state[i + 1], state[i + kShift]);
  for (int64_t i = kWords - kShift; i < kWords - 1; ++i)
    state[i] = twisted(state[i], state[i + 1], state[i + kShift - kWords]);
  state[kWords - 1] = twisted(state[kWords - 1], state[0], state[kShift - 1]);
}

BRAZE_FOR_EACH_TARGET void temper(const uint32_t* state, uint32_t* words, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    uint32_t word = state[i] ^ (state[i] >> 11);
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    words[i] = word ^ (word >> 18);
  }
}

BRAZE_FOR_EACH_TARGET void compare(const uint32_t* words, int64_t bound, int64_t count, uint8_t* hits) {
  constexpr uint32_t kHighBits = (1U << (kFractionBits - 32)) - 1;
  for (int64_t i = 0; i < count; ++i)
    hits[i] = ((int64_t{words[2 * i] & kHighBits} << 32) | words[(2 * i) + 1]) < bound ? 1 : 0;
}

template <typename Element>
void draw(at::CPUGeneratorImpl& generator, double chance, std::span<Element> mask) {
  const auto bound = static_cast<int64_t>(std::ceil(std::ldexp(chance, kFractionBits)));
  at::mt19937 engine = generator.engine();
  at::mt19937_data_pod twister = engine.data();
  std::array<uint32_t, kWords> words{};
  std::array<uint8_t, kWords / 2> hits{};
  for (size_t first = 0; first < mask.size(); first += hits.size()) {
    const auto count = static_cast<int64_t>(std::min(hits.size(), mask.size() - first));
    for (int64_t taken = 0; taken < 2 * count;) {
      // The twister counts one more than it has left.
      if (twister.left_ == 1) {
        renew(twister.state_.data());
        twister.left_ = kWords + 1;
        twister.next_ = 0;
      }
      const int64_t run = std::min<int64_t>(twister.left_ - 1, (2 * count) - taken);
      temper(&twister.state_[twister.next_], &words[taken], run);
      twister.left_ -= static_cast<int>(run);
      twister.next_ += run;
      taken += run;
    }
    compare(words.data(), bound, count, hits.data());
    std::transform(hits.begin(), hits.begin() + count, &mask[first],
                   [](uint8_t hit) { return static_cast<Element>(hit); });
  }
  engine.set_data(twister);
  generator.set_engine(engine);
}

/// Some builds of LibTorch draw through MKL instead.
bool has_numbers_of_libtorch() {
  constexpr double kChance = 0.3;
  constexpr int64_t kElements = 1001;
  const KernelsOnly kernels_only;
  at::Generator theirs = at::detail::createCPUGenerator(1);
  at::Generator ours = theirs.clone();
  const at::Tensor want = at::empty({kElements}, c10::kFloat).bernoulli_(kChance, theirs);
  std::vector<float> got(kElements);
  draw<float>(*ours.get<at::CPUGeneratorImpl>(), kChance, got);
  return std::ranges::equal(got, std::span(static_cast<const float*>(data_of(want.storage())), kElements)) &&
         ours.get<at::CPUGeneratorImpl>()->random64() == theirs.get<at::CPUGeneratorImpl>()->random64();
}

}  // namespace

bool try_to_draw_mask(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  static const c10::OperatorHandle kBernoulli =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::bernoulli_", "float");
  if (op != kBernoulli || !stack.back().isNone()) return false;
  const at::Tensor& mask = stack.end()[-3].toTensor();
  const double chance = stack.end()[-2].toDouble();
  const bool is_a_chance = chance >= 0 && chance <= 1;
  if (!is_plain_on_cpu(mask) || !mask.is_non_overlapping_and_dense() || mask.numel() < kFewElements ||
      !is_a_chance)
    return false;
  static const bool kAgrees = has_numbers_of_libtorch();
  const auto fill = [&]<typename Element>(Element /*type*/) {
    if (!kAgrees || mask.scalar_type() != c10::CppTypeToScalarType<Element>()) return false;
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::span elements(mask.mutable_data_ptr<Element>(), mask.numel());
    const std::scoped_lock lock(generator.mutex());
    draw<Element>(*generator.get<at::CPUGeneratorImpl>(), chance, elements);
    return true;
  };
  if (!fill(float()) && !fill(double()) && !fill(c10::BFloat16()) && !fill(c10::Half()) && !fill(bool()))
    return false;
  torch::jit::drop(stack, 2);
  return true;
}

}  // namespace braze::internal
