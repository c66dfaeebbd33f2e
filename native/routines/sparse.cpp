// Products of a compressed sparse matrix and a dense one of `width` columns, summed in SciPy's
// order. Nothing has checked the indices, so an entry that lies outside the matrix is left out.
#include <algorithm>

#include "routines/routine.h"

namespace plait {
namespace {

// The cells of a table. A line is a row in CSR, and a column in CSC.
template <typename T, typename Index>
struct Product {
  template <typename Visit>
  void each_in(int64_t line, Visit visit) const {
    const int64_t end = std::min<int64_t>(starts[line + 1], entries);
    for (int64_t n = std::max<int64_t>(starts[line], 0); n < end; ++n) {
      if (static_cast<uint64_t>(places[n]) < across) [[likely]] {
        visit(values[n], places[n]);
      }
    }
  }

  void add(T* __restrict to, T factor, const T* __restrict from) const {
    for (int64_t k = 0; k < width; ++k) to[k] += factor * from[k];
  }

  void by_rows() const {
    for (int64_t n = 0; n < lines; ++n) {
      T* row = out + n * width;
      std::fill_n(row, width, 0);
      each_in(first + n, [&](T value, int64_t place) { add(row, value, x + place * width); });
    }
  }

  // Rows are short, so their loop is kept apart from the code for vectors, and has few tests.
  [[gnu::noinline]] static void by_rows_of_vector(const Product p) {
    const auto entry = [&](int64_t line) {
      return std::min<uint64_t>(static_cast<int64_t>(p.starts[line]), p.entries);
    };
    uint64_t at = entry(p.first);
    for (int64_t n = 0; n < p.lines; ++n) {
      T sum = 0;
      for (const uint64_t end = entry(p.first + n + 1); at < end; ++at) {
        const auto place = static_cast<uint64_t>(p.places[at]);
        if (place < p.across) [[likely]] sum += p.values[at] * p.x[place];
      }
      p.out[n] = sum;
    }
  }

  void by_columns() const {
    std::fill_n(out, across * width, 0);
    for (int64_t n = 0; n < lines; ++n) {
      const T* row = x + n * width;
      if (width == 1) {
        each_in(n, [&, factor = *row](T value, int64_t place) { out[place] += value * factor; });
      } else {
        each_in(n, [&](T value, int64_t place) { add(out + place * width, value, row); });
      }
    }
  }

  const T* values;
  const Index *places, *starts;
  const T* x;
  T* out;
  int64_t entries, first, lines;
  uint64_t across;
  int64_t width, is_by_rows;
};

template <typename T, typename Index>
void multiply(const void* cells) {
  const auto product = *static_cast<const Product<T, Index>*>(cells);
  if (product.is_by_rows && product.width == 1) return product.by_rows_of_vector(product);
  with_vectors([product] { product.is_by_rows ? product.by_rows() : product.by_columns(); });
}

}  // namespace

PLAIT_ROUTINE void plait_sparse_f4(const void* cells) { multiply<float, int32_t>(cells); }
PLAIT_ROUTINE void plait_sparse_f8(const void* cells) { multiply<float, int64_t>(cells); }
PLAIT_ROUTINE void plait_sparse_d4(const void* cells) { multiply<double, int32_t>(cells); }
PLAIT_ROUTINE void plait_sparse_d8(const void* cells) { multiply<double, int64_t>(cells); }

}  // namespace plait
