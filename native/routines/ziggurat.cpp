// `Generator.standard_normal`, several times faster than NumPy's and with the same results.
//
// Nearly every draw is one word times a width from a table, and NumPy spends most of its time on
// a branch for the sign. This takes that path with no branch, and hands any other word to NumPy's
// routine. The tables are not exported, so they are read off that routine's behaviour.
#include <bit>

#include "routines/source.h"

namespace plait {
namespace {

using Normal = double (*)(bitgen_t*);

// Gives one word that has been drawn already, and then the bits of another generator.
struct Replay {
  double through(Normal normal) {
    const auto next_word = [](void* state) {
      Replay& self = *static_cast<Replay*>(state);
      return self.draws++ ? self.rest.next_uint64(self.rest.state) : self.word;
    };
    const auto next_double = [](void* state) {
      Replay& self = *static_cast<Replay*>(state);
      return ++self.draws, self.rest.next_double(self.rest.state);
    };
    const auto next_half = [](void* state) {
      Replay& self = *static_cast<Replay*>(state);
      return ++self.draws, self.rest.next_uint32(self.rest.state);
    };
    bitgen_t bits{this, next_word, next_half, next_double, next_word};
    return normal(&bits);
  }

  uint64_t word;
  const bitgen_t& rest;
  int draws = 0;
};

// A word has its layer in 8 bits, a sign, and a magnitude of 52 bits.
class Ziggurat {
 public:
  explicit Ziggurat(Normal normal) : normal_(normal) {
    for (uint64_t layer = 0; layer < 256; ++layer) {
      uint64_t low = 0, high = uint64_t{1} << 52;
      for (double ignored; low < high;) {
        const uint64_t middle = (low + high) / 2;
        is_enough(middle << 9 | layer, ignored) ? low = middle + 1 : high = middle;
      }
      layers_[layer].limit = low;
      is_enough(1 << 9 | layer, layers_[layer].width);
    }
    if (!agrees()) {
      for (Layer& layer : layers_) layer.limit = 0;
    }
  }

  double draw(const bitgen_t& bits) const {
    const uint64_t word = bits.next_uint64(bits.state);
    double x;
    return is_inside(word, x) ? x : Replay{word, bits}.through(normal_);
  }

 private:
  struct Layer {
    uint64_t limit;
    double width;
  };

  bool is_inside(uint64_t word, double& x) const {
    const Layer& layer = layers_[word & 255];
    const uint64_t magnitude = word << 3 >> 12, sign = word >> 8 << 63;
    x = std::bit_cast<double>(
        std::bit_cast<uint64_t>(static_cast<double>(static_cast<int64_t>(magnitude)) * layer.width) ^
        sign);
    return __builtin_expect(magnitude < layer.limit, 1);
  }

  // Whether NumPy makes a number of this word alone.
  bool is_enough(uint64_t word, double& x) const {
    const auto zero = [](void*) { return uint64_t{0}; };
    const bitgen_t rest{nullptr, zero, [](void*) { return 0u; }, [](void*) { return 0.5; }, zero};
    Replay replay{word, rest};
    x = replay.through(normal_);
    return replay.draws == 1;
  }

  // A NumPy that lays its words out otherwise makes every draw itself.
  bool agrees() const {
    uint64_t word = 0;
    for (int trial = 0; trial < 2048; ++trial) {
      word += 0x9e3779b97f4a7c15;
      double ours, theirs;
      if (is_inside(word, ours) && !(is_enough(word, theirs) && ours == theirs)) return false;
    }
    return true;
  }

  Normal normal_;
  Layer layers_[256];
};

const Ziggurat& ziggurat_of(Normal normal) {
  static const Ziggurat ziggurat(normal);
  return ziggurat;
}

}  // namespace

// `normal` is NumPy's `random_standard_normal`.
PLAIT_ROUTINE double plait_normal(Source* source, Normal normal) {
  return ziggurat_of(normal).draw(source->bits);
}

PLAIT_ROUTINE void plait_normals(Source* source, Normal normal, int64_t count, double* out) {
  const Ziggurat& ziggurat = ziggurat_of(normal);
  for (int64_t n = 0; n < count; ++n) out[n] = ziggurat.draw(source->bits);
}

}  // namespace plait
