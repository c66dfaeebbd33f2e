// The state of the generators that a program makes itself, and of Python's, which has no C API.
// The streams are those of PCG64 and MT19937, seeded as NumPy and Python seed them.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>

#include "routines/gate.h"
#include "routines/source.h"

namespace plait {
namespace {

__extension__ using Wide = unsigned __int128;

Wide wide(uint64_t high, uint64_t low) { return Wide{high} << 64 | low; }

struct Pcg {
  void step() {
    const Wide next = wide(state[1], state[0]) * wide(0x2360ed051fc65da4, 0x4385df649fccf645) +
                      wide(increment[1], increment[0]);
    set(state, next);
  }
  static void set(uint64_t* halves, Wide value) {
    halves[0] = static_cast<uint64_t>(value), halves[1] = static_cast<uint64_t>(value >> 64);
  }
  uint64_t next64() {
    step();
    const uint64_t folded = state[0] ^ state[1], turn = state[1] >> 58;
    return folded >> turn | folded << (-turn & 63);
  }
  uint32_t next32() {
    if ((holds_half ^= 1) == 0) return half;
    const uint64_t both = next64();
    half = static_cast<uint32_t>(both >> 32);
    return static_cast<uint32_t>(both);
  }
  double uniform() { return static_cast<double>(next64() >> 11) * 0x1p-53; }

  uint64_t state[2], increment[2];
  uint32_t holds_half, half;
};

constexpr int kWords = 624, kLag = 397;

// As it lies in an instance of `random.Random`.
struct Twister {
  void refill() {
    const auto twist = [&](int n, int next, int far) {
      const uint32_t joined = (key[n] & 0x80000000) | (key[next] & 0x7fffffff);
      key[n] = key[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
    };
    for (int n = 0; n < kWords - kLag; ++n) twist(n, n + 1, n + kLag);
    for (int n = kWords - kLag; n < kWords - 1; ++n) twist(n, n + 1, n + kLag - kWords);
    twist(kWords - 1, 0, kLag - 1);
  }
  uint32_t next32() {
    // Read once, so that it stays in bounds even if a signal's handler draws meanwhile.
    uint32_t at = __atomic_load_n(&position, __ATOMIC_RELAXED);
    if (at >= kWords) refill(), at = 0;
    __atomic_store_n(&position, at + 1, __ATOMIC_RELAXED);
    uint32_t y = key[at];
    y ^= y >> 11;
    y ^= y << 7 & 0x9d2c5680;
    y ^= y << 15 & 0xefc60000;
    return y ^ y >> 18;
  }
  uint64_t next64() {
    const uint64_t high = next32();
    return high << 32 | next32();
  }
  double uniform() {
    const uint64_t high = next32() >> 5;
    return static_cast<double>(high << 26 | next32() >> 6) * 0x1p-53;
  }
  void seed(uint32_t first) {
    key[0] = first, position = kWords;
    for (uint32_t n = 1; n < kWords; ++n) key[n] = 1812433253 * (key[n - 1] ^ key[n - 1] >> 30) + n;
  }
  void seed(const uint32_t* words, uint32_t count) {
    seed(19650218);
    uint32_t n = 1;
    const auto stir = [&](uint32_t factor, uint32_t addend) {
      key[n] = (key[n] ^ (key[n - 1] ^ key[n - 1] >> 30) * factor) + addend;
      if (++n == kWords) key[0] = key[kWords - 1], n = 1;
    };
    for (uint32_t k = 0; k < kWords; ++k) stir(1664525, words[k % count] + k % count);
    for (uint32_t k = 1; k < kWords; ++k) stir(1566083941, -n);
    key[0] = 0x80000000;
  }

  uint32_t position, key[kWords];
};

// A `random.Random` of the caller's.
struct LentTwister {
  template <typename Action>
  auto use(Action action) {
    if (!gate->is_needed.load(std::memory_order_relaxed)) return action();
    const std::lock_guard closed(*gate);
    return action();
  }
  uint32_t next32() {
    return use([&] { return twister->next32(); });
  }
  uint64_t next64() {
    return use([&] { return twister->next64(); });
  }
  double uniform() {
    return use([&] { return twister->uniform(); });
  }

  Twister* twister;
  DrawGate* gate;
};

// As NumPy's `MT19937` keeps it.
struct NumpyTwister {
  uint32_t key[kWords], position;
};

template <typename Engine>
bitgen_t bits_of(Engine* engine) {
  const auto next64 = [](void* state) { return static_cast<Engine*>(state)->next64(); };
  return {engine, next64, [](void* state) { return static_cast<Engine*>(state)->next32(); },
          [](void* state) { return static_cast<Engine*>(state)->uniform(); }, next64};
}

// A generator that lives in a tensor. That may move, so its pointers are set before each use.
struct Own {
  Source source;
  uint64_t seed[2];
  Spare spare;
  Pcg pcg;
  Twister twister;
};

static_assert(offsetof(Own, seed) == 48 && offsetof(Own, spare) == 64 && offsetof(Own, pcg) == 80 &&
              offsetof(Own, twister) == 120 && sizeof(Own) == 2624);

// What `SeedSequence(seed).generate_state(4, np.uint64)` gives, for a seed of up to 128 bits.
void spread(const uint64_t* seed, uint64_t* out) {
  uint32_t pool[4], salt = 0x43b0d7e5;
  const auto hash = [&](uint32_t value, uint32_t factor) {
    value ^= salt;
    value *= salt *= factor;
    return value ^ value >> 16;
  };
  std::memcpy(pool, seed, sizeof pool);
  for (uint32_t& word : pool) word = hash(word, 0x931e8875);
  for (int from = 0; from < 4; ++from) {
    for (int to = 0; to < 4; ++to) {
      if (from == to) continue;
      const uint32_t mixed = 0xca01f9dd * pool[to] - 0x4973f715 * hash(pool[from], 0x931e8875);
      pool[to] = mixed ^ mixed >> 16;
    }
  }
  uint32_t words[8];
  salt = 0x8b51f9dd;
  for (int n = 0; n < 8; ++n) words[n] = hash(pool[n % 4], 0x58f38ded);
  std::memcpy(out, words, sizeof words);
}

}  // namespace

constinit thread_local DrawGate* DrawGate::current = nullptr;

PLAIT_ROUTINE DrawGate* plait_exchange_gate(DrawGate* gate) {
  return std::exchange(DrawGate::current, gate);
}

// The functions that draw from a `LentTwister`.
PLAIT_ROUTINE bitgen_t* plait_lent_bits(bitgen_t* bits) {
  return &(*bits = bits_of<LentTwister>(nullptr));
}

PLAIT_ROUTINE Source* plait_open_pcg(void* memory) {
  Own& own = *static_cast<Own*>(memory);
  return &(own.source = {bits_of(&own.pcg), &own.spare});
}

PLAIT_ROUTINE Source* plait_open_twister(void* memory) {
  Own& own = *static_cast<Own*>(memory);
  return &(own.source = {bits_of(&own.twister), &own.spare});
}

PLAIT_ROUTINE void plait_seed_pcg(Source* source, uint64_t low, uint64_t high) {
  Own& own = *reinterpret_cast<Own*>(source);
  uint64_t words[4];
  own.seed[0] = low, own.seed[1] = high;
  spread(own.seed, words);
  Pcg& pcg = own.pcg = {};
  Pcg::set(pcg.increment, wide(words[2], words[3]) << 1 | 1);
  pcg.step();
  Pcg::set(pcg.state, wide(pcg.state[1], pcg.state[0]) + wide(words[0], words[1]));
  pcg.step();
}

// `RandomState.seed`, of a generator of the program's or of one whose bits are an `MT19937`.
PLAIT_ROUTINE void plait_seed_legacy(Source* source, uint64_t seed) {
  Twister fresh;
  fresh.seed(static_cast<uint32_t>(seed));
  if (source->bits.next_uint32 == bits_of(&fresh).next_uint32) {
    *static_cast<Twister*>(source->bits.state) = fresh;
  } else {
    auto& theirs = *static_cast<NumpyTwister*>(source->bits.state);
    std::ranges::copy(fresh.key, theirs.key);
    theirs.position = kWords;
  }
  *source->spare = {};
}

// `random.Random.seed`, for a number that is not negative.
PLAIT_ROUTINE void plait_seed_python(Source* source, uint64_t low, uint64_t high) {
  const uint64_t seed[] = {low, high};
  uint32_t words[4], count = 4;
  std::memcpy(words, seed, sizeof words);
  while (count > 1 && words[count - 1] == 0) --count;
  if (source->bits.next_uint32 == bits_of<Twister>(nullptr).next_uint32) {
    static_cast<Twister*>(source->bits.state)->seed(words, count);
  } else {
    auto& lent = *static_cast<LentTwister*>(source->bits.state);
    lent.use([&] { lent.twister->seed(words, count); });
  }
  *source->spare = {};
}

}  // namespace plait
