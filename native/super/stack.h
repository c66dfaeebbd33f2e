// A stack for native recursion, so that its depth does not depend on the calling thread's stack.
#pragma once

#include <cstddef>

namespace plait::super {

// Starts small, and grows downward in place as a recursion deepens. Each thread keeps one between
// runs, unless it was used deeply.
class Stack {
 public:
  static constexpr size_t kStep = 256 << 10;

  Stack();  // throws a Failure if memory is exhausted
  Stack(const Stack&) = delete;
  ~Stack();

  void run(void (*body)(void* state), void* state);

  // A frame that starts above the limit has room for itself and for the services that it calls.
  const char* limit() const;
  // Lowers the limit by a step. Returns false if it is as low as it can go. Throws likewise.
  bool deepen();

  struct Mapping {
    char* base = nullptr;
    size_t bytes = 0;
    size_t most_bytes = 0;  // that it may grow to

    char* top() const { return base + bytes; }
    ~Mapping();
  };

 private:
  void grow();

  Mapping mapping_;
  size_t depth_ = kStep;  // of the limit, below the top
};

}  // namespace plait::super
