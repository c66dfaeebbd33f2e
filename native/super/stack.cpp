#include "super/stack.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "core/outcome.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

// Calls `body(state)` with the stack pointer at `top`. `swapcontext` would make system calls.
extern "C" void plait_call_on_stack(void* state, void (*body)(void* state), char* top);

asm(R"(
  .pushsection .text
  .balign 16
  .hidden plait_call_on_stack
  .globl plait_call_on_stack
plait_call_on_stack:
)"
#if defined(__x86_64__)
    R"(
  push %rbp
  mov %rsp, %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  ret
)"
#elif defined(__aarch64__)
    R"(
  stp x29, x30, [sp, #-16]!
  mov x29, sp
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], #16
  ret
)"
#else
#error "Plait runs on x86-64 and AArch64"
#endif
    ".popsection");

namespace plait::super {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 30;
constexpr size_t kFewestBytes = 8 << 20;
constexpr size_t kMaxGrowth = 64 << 20;
constexpr size_t kSlots = 1024;
// For one generated frame and whatever it calls, Python's signal handlers included. OpenBLAS's LU
// recurses with frames of half a megabyte, so this is nearly what a thread has.
constexpr size_t kMargin = 7 << 20;

thread_local Stack::Mapping spare;

struct Start {
  void (*body)(void* state);
  void* state;
};

void enter(void* state) {
  const auto& start = *static_cast<const Start*>(state);
  [[maybe_unused]] const void* caller_base = nullptr;
  [[maybe_unused]] size_t caller_bytes = 0;
  __sanitizer_finish_switch_fiber(nullptr, &caller_base, &caller_bytes);
  start.body(start.state);
  __sanitizer_start_switch_fiber(nullptr, caller_base, caller_bytes);
}

void swap(Stack::Mapping& a, Stack::Mapping& b) {
  std::swap(a.base, b.base);
  std::swap(a.bytes, b.bytes);
  std::swap(a.most_bytes, b.most_bytes);
}

// Maps at `place` if that is given, and else anywhere. Returns null if it cannot.
char* map(char* place, size_t bytes) {
  void* base = mmap(place, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  if (place && base != place) {
    munmap(base, bytes);
    return nullptr;
  }
  madvise(base, bytes, MADV_NOHUGEPAGE);
  return static_cast<char*>(base);
}

// Frames hold pointers into the stack, so it cannot move: the addresses below it must stay free.
// Linux fills the address space from the top, where the libraries are. So stacks take the tops of
// slots of the largest size halfway down, where nothing else comes. A slot is in use while its top
// is mapped.
char* map_in_a_slot() {
  static constinit std::atomic<size_t> turns{0};  // relaxed: it only spreads the attempts
  const uintptr_t middle = reinterpret_cast<uintptr_t>(&turns) / 2 / kMaxBytes * kMaxBytes;
  for (int attempt = 0; attempt < 64; ++attempt) {
    const size_t slot = turns.fetch_add(1, std::memory_order_relaxed) % kSlots;
    const uintptr_t top = middle - slot * kMaxBytes;
    if (char* base = map(reinterpret_cast<char*>(top - kFewestBytes), kFewestBytes)) return base;
  }
  return nullptr;
}

Failure out_of_memory(size_t bytes) {
  return {Failure::Kind::kOutOfMemory, {static_cast<int64_t>(bytes), 0}};
}

}  // namespace

Stack::Mapping::~Mapping() {
  if (base) munmap(base, bytes);
}

Stack::Stack() {
  swap(mapping_, spare);
  if (mapping_.base) return;
  mapping_.base = map_in_a_slot();
  mapping_.bytes = kFewestBytes;
  mapping_.most_bytes = kMaxBytes;
  // ThreadSanitizer, for one, lets nobody choose addresses. Then reserve as many as can be had.
  for (size_t bytes = kMaxBytes; !mapping_.base; bytes /= 2) {
    if (bytes < kFewestBytes) throw out_of_memory(kFewestBytes);
    mapping_.base = map(nullptr, bytes);
    mapping_.bytes = mapping_.most_bytes = bytes;
  }
}

Stack::~Stack() {
  if (depth_ == kStep) swap(mapping_, spare);
}

void Stack::run(void (*body)(void* state), void* state) {
  Start start{body, state};
  [[maybe_unused]] void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, mapping_.top() - mapping_.most_bytes,
                                 mapping_.most_bytes);
  plait_call_on_stack(&start, enter, mapping_.top());
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

const char* Stack::limit() const { return mapping_.top() - depth_; }

bool Stack::deepen() {
  const size_t needed = depth_ + kStep + kMargin;
  if (needed > mapping_.most_bytes) return false;
  if (needed > mapping_.bytes) grow();
  depth_ += kStep;
  return true;
}

void Stack::grow() {
  const size_t more = std::min(mapping_.bytes, kMaxGrowth);
  if (!map(mapping_.base - more, more)) throw out_of_memory(more);
  mapping_.base -= more;
  mapping_.bytes += more;
}

}  // namespace plait::super
