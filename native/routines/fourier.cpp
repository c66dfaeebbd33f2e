// Fourier transforms of rows whose real and imaginary parts lie apart, as compiled code keeps them.
//
// A row of n numbers is a matrix of n / 4 vectors. Stockham's algorithm transforms its columns, so
// every step works on whole vectors, and a last step of radix 4 runs across the lanes. The caller
// brings the roots of unity (frontends/numpy/routines/transforms.py), so there is no state here.
// n is a multiple of 16, with no prime factor above 7.
#include <utility>

#include "routines/routine.h"

#pragma GCC diagnostic ignored "-Wpsabi"  // no vector is passed to a function that is not inlined

namespace plait {
namespace {

template <typename T>
struct Fourier {
  typedef T Lanes [[gnu::vector_size(4 * sizeof(T))]];
  typedef T Unaligned [[gnu::vector_size(4 * sizeof(T)), gnu::aligned(sizeof(T)), gnu::may_alias]];

  struct Complex {
    Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
    Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
    Complex operator*(const Complex& z) const {
      return {re * z.re - im * z.im, re * z.im + im * z.re};
    }
    Complex operator*(T x) const { return {re * x, im * x}; }
    Complex over_i() const { return {im, -re}; }
    Complex conjugate() const { return {re, -im}; }
    Complex reversed() const { return {pick<3, 2, 1, 0>(re, re), pick<3, 2, 1, 0>(im, im)}; }

    Lanes re, im;
  };

  struct Planes {
    Complex at(int64_t n) const { return {load(re + n), load(im + n)}; }
    Complex splat(int64_t n) const { return {re[n] - Lanes{}, im[n] - Lanes{}}; }
    void set(int64_t n, const Complex& z) const { store(re + n, z.re), store(im + n, z.im); }
    Planes operator+(int64_t n) const { return {re + n, im + n}; }

    T *re, *im;
  };

  static Lanes load(const T* from) { return *reinterpret_cast<const Unaligned*>(from); }
  static void store(T* to, const Lanes& lanes) { *reinterpret_cast<Unaligned*>(to) = lanes; }
  template <int... kLanes>
  static Lanes pick(const Lanes& a, const Lanes& b) {
    return Lanes{(kLanes < 4 ? a[kLanes % 4] : b[kLanes % 4])...};
  }

  // `units` are the roots of unity of an odd radix.
  template <int kRadix>
  static void butterfly(Complex (&z)[kRadix], const Complex* units) {
    if constexpr (kRadix == 2) {
      const Complex gap = z[0] - z[1];
      z[0] = z[0] + z[1], z[1] = gap;
    } else if constexpr (kRadix == 4) {
      const Complex a = z[0] + z[2], b = z[0] - z[2], c = z[1] + z[3], d = (z[1] - z[3]).over_i();
      z[0] = a + c, z[1] = b + d, z[2] = a - c, z[3] = b - d;
    } else {
      constexpr int kHalf = kRadix / 2;
      Complex first = z[0], sums[kHalf], gaps[kHalf];
      for (int j = 1; j <= kHalf; ++j) {
        sums[j - 1] = z[j] + z[kRadix - j], gaps[j - 1] = z[j] - z[kRadix - j];
        z[0] = z[0] + sums[j - 1];
      }
      for (int k = 1; k <= kHalf; ++k) {
        Complex even = first, odd{};
        for (int j = 1; j <= kHalf; ++j) {
          const Complex &unit = units[j * k % kRadix], &sum = sums[j - 1], &gap = gaps[j - 1];
          even = even + Complex{sum.re * unit.re, sum.im * unit.re};
          odd = odd + Complex{gap.re * unit.im, gap.im * unit.im};
        }
        z[k] = even - odd.over_i(), z[kRadix - k] = even + odd.over_i();
      }
    }
  }

  // Splits each of `done` transforms into `kRadix`. Vector n of `from` is at `n * step`.
  template <int kRadix>
  static void pass(int64_t count, int64_t done, Planes roots, Planes from, int64_t step, Planes to) {
    const int64_t gap = count / kRadix;
    Complex units[kRadix], turns[kRadix], z[kRadix];
    for (int k = 0; k < kRadix; ++k) units[k] = roots.splat(k * gap);
    for (int64_t first = 0; first < gap; first += done) {
      for (int k = 1; k < kRadix; ++k) turns[k] = roots.splat(first * k);
      for (int64_t n = 0; n < done; ++n) {
        for (int k = 0; k < kRadix; ++k) z[k] = from.at((first + n + k * gap) * step);
        butterfly(z, units);
        if (first) {
          for (int k = 1; k < kRadix; ++k) z[k] = z[k] * turns[k];
        }
        for (int k = 0; k < kRadix; ++k) to.set((first * kRadix + n + k * done) * 8, z[k]);
      }
    }
  }

  static void transpose(Complex (&z)[4], Lanes Complex::*part) {
    const Lanes a = pick<0, 4, 2, 6>(z[0].*part, z[1].*part);
    const Lanes b = pick<1, 5, 3, 7>(z[0].*part, z[1].*part);
    const Lanes c = pick<0, 4, 2, 6>(z[2].*part, z[3].*part);
    const Lanes d = pick<1, 5, 3, 7>(z[2].*part, z[3].*part);
    z[0].*part = pick<0, 1, 4, 5>(a, c), z[1].*part = pick<0, 1, 4, 5>(b, d);
    z[2].*part = pick<2, 3, 6, 7>(a, c), z[3].*part = pick<2, 3, 6, 7>(b, d);
  }

  // Row l - 1 of `roots` has w ** (k * l), for l up to 4 and k below n / 4. `work` holds 4 * n.
  static void transform(int64_t n, Planes roots, Planes from, Planes to, T* work) {
    const int64_t count = n / 4;
    Planes next{work, work + 4}, spare = next + 2 * n;
    for (int64_t done = 1, step = 4; done < count; step = 8) {
      const auto run = [&]<int kRadix>() {
        if (count / done % kRadix) return false;
        pass<kRadix>(count, std::exchange(done, done * kRadix), roots + 3 * count, from, step, next);
        return true;
      };
      if (!(run.template operator()<4>() || run.template operator()<2>() ||
            run.template operator()<3>() || run.template operator()<5>() ||
            run.template operator()<7>())) {
        return;
      }
      from = std::exchange(next, spare), spare = from;
    }
    for (int64_t k = 0; k < count; k += 4) {
      Complex z[4];
      for (int l = 0; l < 4; ++l) z[l] = from.at((k + l) * 8);
      transpose(z, &Complex::re), transpose(z, &Complex::im);
      for (int l = 1; l < 4; ++l) z[l] = z[l] * roots.at((l - 1) * count + k);
      butterfly(z, nullptr);
      for (int l = 0; l < 4; ++l) to.set(k + l * count, z[l]);
    }
  }

  // 2 * n real numbers are transformed as n complex ones. `turns` has the roots of order 2 * n.
  static void from_reals(int64_t n, Planes roots, Planes turns, const T* x, Planes to, T* work) {
    const Planes z{work + 4 * n, work + 5 * n + 8};
    for (int64_t k = 0; k < n; k += 4) {
      const Lanes a = load(x + 2 * k), b = load(x + 2 * k + 4);
      z.set(k, {pick<0, 2, 4, 6>(a, b), pick<1, 3, 5, 7>(a, b)});
    }
    transform(n, roots, z, z, work);
    z.re[n] = z.re[0], z.im[n] = z.im[0];
    for (int64_t k = 0; k < n; k += 4) {
      const Complex a = z.at(k), b = z.at(n - k - 3).reversed().conjugate();
      to.set(k, (a + b + (a - b).over_i() * turns.at(k)) * T{0.5});
    }
    to.re[0] = z.re[0] + z.im[0], to.re[n] = z.re[0] - z.im[0], to.im[0] = to.im[n] = 0;
  }

  static void to_reals(int64_t n, Planes roots, Planes turns, Planes from, T* x, T* work) {
    const Planes z{work + 4 * n, work + 5 * n + 8}, swapped{z.im, z.re};
    for (int64_t k = 0; k < n; k += 4) {
      const Complex a = from.at(k), b = from.at(n - k - 3).reversed().conjugate();
      z.set(k, a + b - ((a - b) * turns.at(k).conjugate()).over_i());
    }
    z.re[0] = from.re[0] + from.re[n], z.im[0] = from.re[0] - from.re[n];
    transform(n, roots, swapped, swapped, work);
    for (int64_t k = 0; k < n; k += 4) {
      const auto [re, im] = z.at(k);
      store(x + 2 * k, pick<0, 4, 1, 5>(re, im)), store(x + 2 * k + 4, pick<2, 6, 3, 7>(re, im));
    }
  }

  enum Kind : int64_t { kComplex, kFromReals, kToReals };

  // A complex result is its real parts, and then its imaginary ones. `work` holds 6 * n + 16.
  static void run(int64_t kind, int64_t n, Planes roots, T* re, T* im, T* out, T* work) {
    if (kind == kComplex) transform(n, roots, {re, im}, {out, out + n}, work);
    if (kind == kFromReals) from_reals(n, roots, roots + n, re, {out, out + n + 1}, work);
    if (kind == kToReals) to_reals(n, roots, roots + n, {re, im}, out, work);
  }
};

}  // namespace

PLAIT_ROUTINE void plait_fourier_d(int64_t kind, int64_t n, double* cosines, double* sines,
                                   double* re, double* im, double* out, double* work) {
  with_vectors([&] { Fourier<double>::run(kind, n, {cosines, sines}, re, im, out, work); });
}

PLAIT_ROUTINE void plait_fourier_f(int64_t kind, int64_t n, float* cosines, float* sines, float* re,
                                   float* im, float* out, float* work) {
  with_vectors([&] { Fourier<float>::run(kind, n, {cosines, sines}, re, im, out, work); });
}

}  // namespace plait
