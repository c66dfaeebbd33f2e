// Solves with real matrices so small that a call of LAPACK mostly allocates, copies and dispatches.
//
// Each routine takes the arguments of `plait_loop_fails`, for a stack of matrices in C order. If
// one is large, nearly singular or not finite, NumPy's loop does them all, and decides any error.
#include <algorithm>
#include <cmath>

#include "routines/loops.h"

namespace plait {
namespace {

typedef double Lanes [[gnu::vector_size(32), gnu::aligned(32), gnu::may_alias]];

constexpr int64_t kMaxUnknowns = 32, kMaxFactored = 80;
constexpr double kLeastPivot = 1e-8, kMaxMagnitude = 1e30;  // the first as a share of the mean

int64_t vectors_for(int64_t count) { return (count + 3) / 4; }
double* numbers(Lanes* row) { return reinterpret_cast<double*>(row); }

// The least pivot of an easy matrix with this sum of magnitudes. No pivot exceeds a NaN.
double least_pivot(const Lanes& sums, int64_t n) {
  const double mean = (sums[0] + sums[1] + sums[2] + sums[3]) / static_cast<double>(n);
  return mean < kMaxMagnitude ? std::max(mean, 1 / kMaxMagnitude) * kLeastPivot : NAN;
}

void add_magnitudes(Lanes& sums, const Lanes* row, int64_t count) {
  for (int64_t v = 0; v < count; ++v) sums += row[v] < 0 ? -row[v] : row[v];
}

// Gaussian elimination with partial pivoting. With no `b`, it solves for the identity.
bool solve(int64_t n, int64_t columns, const double* a, const double* b, double* x) {
  if (n < 1 || columns < 1 || std::max(n, columns) > kMaxUnknowns) return false;
  const int64_t left = vectors_for(n), width = left + vectors_for(columns);
  Lanes memory[kMaxUnknowns * kMaxUnknowns / 2], sums{}, others{}, *rows[kMaxUnknowns];
  for (int64_t i = 0; i < n; ++i) {
    Lanes* row = rows[i] = memory + i * width;
    for (int64_t v = left - 1; v < width; ++v) row[v] = Lanes{};
    std::copy_n(a + i * n, n, numbers(row));
    if (b) std::copy_n(b + i * columns, columns, numbers(row + left));
    if (!b) numbers(row + left)[i] = 1;
    add_magnitudes(sums, row, left), add_magnitudes(others, row + left, width - left);
  }
  const double least = std::isnan(least_pivot(others, n)) ? NAN : least_pivot(sums, n);
  for (int64_t k = 0; k < n; ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      best = std::abs(numbers(rows[i])[k]) > std::abs(numbers(rows[best])[k]) ? i : best;
    }
    Lanes* top = rows[best];
    rows[best] = rows[k], rows[k] = top;
    if (!(std::abs(numbers(rows[k])[k]) > least)) return false;
    const double inverse = 1 / numbers(rows[k])[k];
    for (int64_t i = k + 1; i < n; ++i) {
      Lanes* row = rows[i];
      const double factor = numbers(row)[k] * inverse;
      for (int64_t v = (k + 1) / 4; v < width; ++v) row[v] -= factor * top[v];
    }
  }
  for (int64_t k = n - 1; k >= 0; --k) {
    for (int64_t v = left; v < width; ++v) {
      Lanes rest = rows[k][v];
      for (int64_t i = n - 1; i > k; --i) rest -= numbers(rows[k])[i] * rows[i][v];
      rows[k][v] = rest / numbers(rows[k])[k];
    }
    std::copy_n(numbers(rows[k] + left), columns, x + k * columns);
  }
  return true;
}

// Subtracts from `kCount` vectors of row `j` what the rows above it account for.
template <int kCount>
void reduce(Lanes* upper, int64_t width, int64_t j, int64_t first) {
  Lanes rest[kCount];
  for (int v = 0; v < kCount; ++v) rest[v] = upper[j * width + first + v];
  for (Lanes* row = upper; row < upper + j * width; row += width) {
    for (int v = 0; v < kCount; ++v) rest[v] -= numbers(row)[j] * row[first + v];
  }
  for (int v = 0; v < kCount; ++v) upper[j * width + first + v] = rest[v];
}

// It works on the transpose, whose rows are then contiguous.
bool cholesky(int64_t n, const double* a, double* lower) {
  if (n < 1 || n > kMaxFactored) return false;
  const int64_t width = vectors_for(n);
  Lanes upper[kMaxFactored * kMaxFactored / 4], sums{};
  for (int64_t j = 0; j < n; ++j) {
    Lanes* row = upper + j * width;
    row[j / 4] = row[width - 1] = Lanes{};
    for (int64_t i = j; i < n; ++i) numbers(row)[i] = a[i * n + j];
    add_magnitudes(sums, row + j / 4, width - j / 4);
  }
  const double least = least_pivot(sums, n);
  for (int64_t j = 0; j < n; ++j) {
    Lanes* row = upper + j * width;
    int64_t first = j / 4;
    for (; first + 4 <= width; first += 4) reduce<4>(upper, width, j, first);
    if (first + 2 <= width) reduce<2>(upper, width, j, first), first += 2;
    if (first < width) reduce<1>(upper, width, j, first);
    if (!(numbers(row)[j] > least)) return false;
    const double root = std::sqrt(numbers(row)[j]), inverse = 1 / root;
    for (int64_t v = j / 4; v < width; ++v) row[v] *= inverse;
    numbers(row)[j] = root;
  }
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) lower[i * n + j] = numbers(upper + j * width)[i];
    std::fill(lower + i * n + i + 1, lower + (i + 1) * n, 0);
  }
  return true;
}

// `attempt` gets what gives the pointer to an operand of one item.
template <typename Attempt>
int64_t fails(InnerLoop loop, char** buffers, const int64_t* sizes, const int64_t* steps,
              void* data, Attempt attempt) {
  bool is_easy = true;
  with_vectors([&] {
    for (int64_t item = 0; item < sizes[0] && is_easy; ++item) {
      const auto at = [&](int n) {
        return reinterpret_cast<double*>(buffers[n] + item * steps[n]);
      };
      is_easy = attempt(at);
    }
  });
  return is_easy ? 0 : plait_loop_fails(loop, buffers, sizes, steps, data);
}

}  // namespace

PLAIT_ROUTINE int64_t plait_solve_fails(InnerLoop loop, char** buffers, const int64_t* sizes,
                                        const int64_t* steps, void* data) {
  return fails(loop, buffers, sizes, steps, data,
               [&](auto at) { return solve(sizes[1], sizes[2], at(0), at(1), at(2)); });
}

PLAIT_ROUTINE int64_t plait_inv_fails(InnerLoop loop, char** buffers, const int64_t* sizes,
                                      const int64_t* steps, void* data) {
  return fails(loop, buffers, sizes, steps, data,
               [&](auto at) { return solve(sizes[1], sizes[1], at(0), nullptr, at(1)); });
}

PLAIT_ROUTINE int64_t plait_cholesky_lo_fails(InnerLoop loop, char** buffers, const int64_t* sizes,
                                              const int64_t* steps, void* data) {
  return fails(loop, buffers, sizes, steps, data,
               [&](auto at) { return cholesky(sizes[1], at(0), at(1)); });
}

}  // namespace plait
