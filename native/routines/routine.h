// What the routines that generated code calls have in common.
#pragma once

#include <cstdint>

// Generated code finds these by name: see runtime/externs.py.
#define PLAIT_ROUTINE extern "C" [[gnu::visibility("default")]]

namespace plait {

template <typename Work>
[[gnu::flatten]] void with_baseline(const Work& work) {
  work();
}

#ifdef __x86_64__
template <typename Work>
[[gnu::flatten, gnu::target("avx2")]] void with_avx2(const Work& work) {
  work();
}
#endif

// Runs the work with all of it inlined, in AVX2 where there is that. The bits are the same.
template <typename Work>
void with_vectors(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  with_baseline(work);
}

}  // namespace plait
