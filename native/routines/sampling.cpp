// The draws whose streams are fixed, but which neither NumPy nor Python exports as C functions.
// Each consumes the same bits, and rounds at the same places, as the method that it stands for.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "routines/source.h"

namespace plait {
namespace {

// NumPy's `random_interval`, `random_bounded_uint64`, `random_binomial` and so on.
using Interval = uint64_t (*)(Source*, uint64_t most);
using Bounded = uint64_t (*)(Source*, uint64_t least, uint64_t span, uint64_t mask, bool is_masked);
using Binomial = int64_t (*)(Source*, double p, int64_t n, void* setup);
using Poisson = int64_t (*)(Source*, double mean);
using Rejection = int64_t (*)(Source*, int64_t n, double p, void* setup);
using Multinomial = void (*)(Source*, int64_t n, int64_t* out, double* p, int64_t count, void* setup);

constexpr int kSetupBytes = 256;  // for a `binomial_t`, which only saves work

bool take_spare(Source* source, double& value) {
  if (!source->spare->is_held) return false;
  value = source->spare->value;
  *source->spare = {};
  return true;
}

// Marsaglia's polar method.
double normal(Source* source) {
  double x, y, square;
  if (take_spare(source, x)) return x;
  do {
    x = 2 * source->uniform() - 1;
    y = 2 * source->uniform() - 1;
    square = x * x + y * y;
  } while (square >= 1 || square == 0);
  const double scale = std::sqrt(-2 * std::log(square) / square);
  *source->spare = {1, scale * x};
  return scale * y;
}

double exponential(Source* source) { return -std::log(1 - source->uniform()); }

double small_gamma(Source* source, double shape) {
  while (true) {
    const double u = source->uniform(), limit = exponential(source);
    const bool is_low = u <= 1 - shape;
    const double tail = is_low ? 0 : -std::log((1 - u) / shape);
    const double x = std::pow(is_low ? u : 1 - shape + shape * tail, 1 / shape);
    if (x <= limit + tail) return x;
  }
}

// Marsaglia and Tsang's method, above a shape of 1.
double gamma(Source* source, double shape) {
  if (shape == 0) return 0;
  if (shape <= 1) return shape == 1 ? exponential(source) : small_gamma(source, shape);
  const double d = shape - 1.0 / 3, c = 1 / std::sqrt(9 * d);
  while (true) {
    const double x = normal(source), root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root, u = source->uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x)) return d * v;
    if (std::log(u) < 0.5 * x * x + d * (1 - v + std::log(v))) return d * v;
  }
}

// Jöhnk's method.
double small_beta(Source* source, double a, double b) {
  while (true) {
    const double u = source->uniform(), v = source->uniform();
    const double x = std::pow(u, 1 / a), y = std::pow(v, 1 / b);
    if (x + y > 1) continue;
    if (x + y > 0) return x / (x + y);
    const double log_x = std::log(u) / a, log_y = std::log(v) / b, top = std::max(log_x, log_y);
    return std::exp(log_x - top - std::log(std::exp(log_x - top) + std::exp(log_y - top)));
  }
}

template <typename Pick>
void shuffle(int64_t* items, int64_t count, int64_t first, Pick pick) {
  for (int64_t n = count - 1; n >= first; --n) std::swap(items[n], items[pick(n)]);
}

}  // namespace

// `RandomState`

PLAIT_ROUTINE double plait_legacy_normal(Source* source) { return normal(source); }
PLAIT_ROUTINE double plait_legacy_exponential(Source* source) { return exponential(source); }
PLAIT_ROUTINE double plait_legacy_gamma(Source* source, double shape) {
  return gamma(source, shape);
}
PLAIT_ROUTINE double plait_legacy_chisquare(Source* source, double freedom) {
  return 2 * gamma(source, freedom / 2);
}
PLAIT_ROUTINE double plait_legacy_lognormal(Source* source, double mean, double sigma) {
  return std::exp(mean + sigma * normal(source));
}
PLAIT_ROUTINE double plait_legacy_pareto(Source* source, double a) {
  return std::exp(exponential(source) / a) - 1;
}
PLAIT_ROUTINE double plait_legacy_weibull(Source* source, double a) {
  return a == 0 ? 0 : std::pow(exponential(source), 1 / a);
}
PLAIT_ROUTINE double plait_legacy_power(Source* source, double a) {
  return std::pow(1 - std::exp(-exponential(source)), 1 / a);
}
PLAIT_ROUTINE double plait_legacy_rayleigh(Source* source, double mode) {
  return mode * std::sqrt(-2 * std::log1p(-source->uniform()));
}
PLAIT_ROUTINE double plait_legacy_cauchy(Source* source) {
  const double above = normal(source);
  return above / normal(source);
}
PLAIT_ROUTINE double plait_legacy_t(Source* source, double freedom) {
  const double above = normal(source);
  return std::sqrt(freedom / 2) * above / std::sqrt(gamma(source, freedom / 2));
}
PLAIT_ROUTINE double plait_legacy_f(Source* source, double first, double second) {
  const double above = plait_legacy_chisquare(source, first) * second;
  return above / (plait_legacy_chisquare(source, second) * first);
}
PLAIT_ROUTINE double plait_legacy_beta(Source* source, double a, double b) {
  if (a <= 1 && b <= 1) return small_beta(source, a, b);
  const double first = gamma(source, a);
  return first / (first + gamma(source, b));
}
PLAIT_ROUTINE int64_t plait_legacy_geometric(Source* source, double p) {
  const double u = source->uniform();
  if (p < 1.0 / 3) return static_cast<int64_t>(std::ceil(std::log1p(-u) / std::log(1 - p)));
  int64_t trials = 1;
  for (double term = p, sum = p; u > sum && term > 0; ++trials) sum += term *= 1 - p;
  return trials;
}
PLAIT_ROUTINE int64_t plait_legacy_negative_binomial(Source* source, Poisson poisson, double n,
                                                     double p) {
  return poisson(source, (1 - p) / p * gamma(source, n));
}
PLAIT_ROUTINE double plait_legacy_noncentral_chisquare(Source* source, Poisson poisson,
                                                       double freedom, double shift) {
  if (shift == 0) return plait_legacy_chisquare(source, freedom);
  if (freedom > 1) {
    const double others = plait_legacy_chisquare(source, freedom - 1);
    const double shifted = normal(source) + std::sqrt(shift);
    return others + shifted * shifted;
  }
  const auto more = static_cast<double>(2 * poisson(source, shift / 2));
  const double drawn = plait_legacy_chisquare(source, freedom + more);
  return std::isnan(shift) ? shift : drawn;
}
PLAIT_ROUTINE double plait_legacy_noncentral_f(Source* source, Poisson poisson, double first,
                                               double second, double shift) {
  const double above = plait_legacy_noncentral_chisquare(source, poisson, first, shift) * second;
  return above / (plait_legacy_chisquare(source, second) * first);
}

// Michael, Schucany and Haas's choice between two roots.
PLAIT_ROUTINE double plait_legacy_wald(Source* source, double mean, double scale) {
  const double z = normal(source), y = mean * z * z;
  const double root = mean + mean / (2 * scale) * (y - std::sqrt(4 * scale * y + y * y));
  return source->uniform() <= mean / (mean + root) ? root : mean * mean / root;
}

// Best and Fisher's rejection from a wrapped Cauchy distribution.
PLAIT_ROUTINE double plait_legacy_vonmises(Source* source, double mode, double kappa) {
  using std::numbers::pi;
  if (std::isnan(kappa)) return kappa;
  if (kappa < 1e-8) return pi * (2 * source->uniform() - 1);
  const double tau = 1 + std::sqrt(1 + 4 * kappa * kappa);
  const double rho = (tau - std::sqrt(2 * tau)) / (2 * kappa);
  const double r = kappa < 1e-5 ? 1 / kappa + kappa : (1 + rho * rho) / (2 * rho);
  while (true) {
    const double z = std::cos(pi * source->uniform()), cosine = (1 + r * z) / (r + z);
    const double c = kappa * (r - cosine), u = source->uniform();
    if (!(c * (2 - c) - u >= 0 || std::log(c / u) + 1 - c >= 0)) continue;
    const double angle = mode + (source->uniform() < 0.5 ? -1 : 1) * std::acos(cosine);
    const double wrapped = std::fmod(std::abs(angle) + pi, 2 * pi) - pi;
    return angle < 0 ? -wrapped : wrapped;
  }
}

// Kemp's method.
PLAIT_ROUTINE int64_t plait_legacy_logseries(Source* source, double p) {
  while (true) {
    const double v = source->uniform();
    if (v >= p) return 1;
    const double q = 1 - std::exp(std::log(1 - p) * source->uniform());
    if (v > q * q) return v >= q ? 1 : 2;
    const double count = std::floor(1 + std::log(v) / std::log(q));
    if (v != 0 && count >= 1 && count < 0x1p63) return static_cast<int64_t>(count);
  }
}

// Devroye's rejection from a Pareto distribution.
PLAIT_ROUTINE int64_t plait_legacy_zipf(Source* source, double a) {
  const double power = a - 1, bound = std::pow(2.0, power);
  while (true) {
    const double u = 1 - source->uniform(), v = source->uniform();
    const double count = std::floor(std::pow(u, -1 / power));
    if (count >= 0x1p63 || count < 1) continue;
    const double t = std::pow(1 + 1 / count, power);
    if (v * count * (t - 1) / (bound - 1) <= t / bound) return static_cast<int64_t>(count);
  }
}

// `reject` is NumPy's `random_binomial_btpe`, for a large mean. A small one is found by inversion.
PLAIT_ROUTINE int64_t plait_legacy_binomial(Source* source, Rejection reject, int64_t n, double p) {
  if (p > 0.5) return n - plait_legacy_binomial(source, reject, n, 1 - p);
  const auto trials = static_cast<double>(n);
  const double q = 1 - p, mean = trials * p;
  alignas(8) static thread_local char setup[kSetupBytes];
  if (mean > 30) return reject(source, n, p, setup);
  const auto most = static_cast<int64_t>(std::min(trials, mean + 10 * std::sqrt(mean * q + 1)));
  const double none = std::exp(trials * std::log(q));
  while (true) {
    double u = source->uniform(), chance = none;
    for (int64_t k = 0; k <= most; ++k) {
      if (u <= chance) return k;
      u -= chance;
      chance = static_cast<double>(n - k) * p * chance / (static_cast<double>(k + 1) * q);
    }
  }
}

// Around NumPy's own functions

PLAIT_ROUTINE int64_t plait_binomial(Source* source, Binomial draw, int64_t n, double p) {
  alignas(8) static thread_local char setup[kSetupBytes];
  return draw(source, p, n, setup);
}

PLAIT_ROUTINE void plait_multinomial(Source* source, Multinomial draw, int64_t n, double* shares,
                                     int64_t count, int64_t* out) {
  alignas(8) char setup[kSetupBytes] = {};
  std::fill_n(out, count, 0);
  draw(source, n, out, shares, count, setup);
}

// `gamma_of` gives standard gamma numbers. If all shapes are small, `beta_of` breaks a stick.
PLAIT_ROUTINE void plait_dirichlet(Source* source, double (*gamma_of)(Source*, double),
                                   double (*beta_of)(Source*, double, double), const double* shapes,
                                   int64_t count, double* out) {
  if (!beta_of || *std::max_element(shapes, shapes + count) >= 0.1) {
    std::transform(shapes, shapes + count, out, [&](double x) { return gamma_of(source, x); });
    const double scale = 1 / std::accumulate(out, out + count, 0.0);
    std::for_each(out, out + count, [&](double& x) { x *= scale; });
    return;
  }
  std::partial_sum(std::reverse_iterator(shapes + count), std::reverse_iterator(shapes),
                   std::reverse_iterator(out + count));
  double left = out[0] > 0;
  for (int64_t n = 0; n + 1 < count; ++n) {
    const double share = out[n] > 0 ? beta_of(source, shapes[n], out[n + 1]) : 0;
    out[n] = left * share, left *= 1 - share;
  }
  out[count - 1] = left;
}

PLAIT_ROUTINE void plait_permutation(Source* source, Interval draw, int64_t count, int64_t* out) {
  std::iota(out, out + count, 0);
  shuffle(out, count, 1, [&](int64_t most) { return draw(source, most); });
}

// `Generator.choice` with no replacement. `work` has room for `min(total, 51 * count + 10000)`.
PLAIT_ROUTINE void plait_choose(Source* source, Bounded draw, int64_t total, int64_t count,
                                int64_t is_shuffled, int64_t* work, int64_t* out) {
  const auto up_to = [&](int64_t most) -> int64_t { return draw(source, 0, most, 0, false); };
  if (total > 10000 && count > total / (is_shuffled ? 50 : 20)) {
    std::iota(work, work + total, 0);
    shuffle(work, total, std::max<int64_t>(total - count, 1), up_to);
    std::copy_n(work + total - count, count, out);
    return;
  }
  // Floyd's algorithm, over a hash set with open addressing.
  const int64_t room = std::min(total, 2 * count);
  std::fill_n(work, room, -1);
  const auto insert = [&](int64_t item) {
    int64_t at = item % room;
    while (work[at] >= 0 && work[at] != item) at = at + 1 == room ? 0 : at + 1;
    const bool is_new = work[at] < 0;
    work[at] = item;
    return is_new;
  };
  for (int64_t n = 0, most = total - count; n < count; ++n, ++most) {
    if (!insert(out[n] = up_to(most))) insert(out[n] = most);
  }
  if (is_shuffled) shuffle(out, count, 1, up_to);
}

// `random.Random`

PLAIT_ROUTINE int64_t plait_python_bits(Source* source, int64_t count) {
  if (count <= 32) return count ? source->word() >> (32 - count) : 0;
  const uint64_t low = source->word();
  return low | uint64_t{source->word() >> (64 - count)} << 32;
}

PLAIT_ROUTINE int64_t plait_python_below(Source* source, int64_t limit) {
  while (true) {
    const int64_t drawn = plait_python_bits(source, std::bit_width(static_cast<uint64_t>(limit)));
    if (drawn < limit) return drawn;
  }
}

PLAIT_ROUTINE double plait_python_uniform(Source* source) { return source->uniform(); }

// Box and Muller's method.
PLAIT_ROUTINE double plait_python_gauss(Source* source) {
  if (double spare; take_spare(source, spare)) return spare;
  const double angle = source->uniform() * (2 * std::numbers::pi);
  const double radius = std::sqrt(-2 * std::log(1 - source->uniform()));
  *source->spare = {1, std::sin(angle) * radius};
  return std::cos(angle) * radius;
}

// Kinderman and Monahan's ratio of uniforms.
PLAIT_ROUTINE double plait_python_normal(Source* source) {
  while (true) {
    const double u = source->uniform(), v = 1 - source->uniform();
    const double z = 4 * std::exp(-0.5) / std::sqrt(2.0) * (u - 0.5) / v;
    if (z * z / 4 <= -std::log(v)) return z;
  }
}

}  // namespace plait
