// Matches a Python call to a plan's inputs, and builds its result from the plan's outputs.
// src/plait/runtime/calls.py describes the tables.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>
#include <vector>

#include "python/executables.h"

namespace plait {

// What one attempt at a call holds. A small one allocates nothing.
class Attempt {
 public:
  Attempt(PyObject* its_arguments, PyObject* its_keywords)
      : arguments(its_arguments), keywords(its_keywords) {}

  template <typename T>
  T* make(size_t count) {
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

 private:
  std::array<std::byte, 4096> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};

 public:
  // An array as the caller gave it, and as the plan can read it.
  struct Fed {
    size_t input;
    nb::object given;
    nb::object plain;
    bool is_written;
  };

  PyObject* const arguments;
  PyObject* const keywords;  // may be null
  std::pmr::vector<nb::object> objects{&memory_};  // by guard; invalid where absent
  std::pmr::vector<Borrowed> inputs{&memory_};
  std::pmr::vector<Fed> arrays{&memory_};
  std::pmr::vector<nb::object> pieces{&memory_};
};

// It borrows every object in its tables, so that it hides no cycle from Python's collector.
class Convention {
 public:
  explicit Convention(nb::handle tables);

  bool needs_elements() const { return needs_elements_; }

  // Fills in the attempt's inputs, unless it refuses the call.
  bool match(Attempt& attempt) const;
  // Gives the caller's arrays what the plan wrote to copies of them.
  static void write_back(const Attempt& attempt);
  // Does that, and returns the result.
  nb::object finish(Attempt& attempt, nb::handle outputs) const;

 private:
  enum class Step {
    kPositional, kKeyword, kHolder, kItem, kEntry, kAttribute, kCell, kContext, kConversion
  };
  enum class Test {
    kAbsent, kSame, kType, kEqual, kBits, kLength, kKeys, kCode, kArray, kPredicate
  };
  enum class Role { kNumber, kSize, kRead, kViewed, kWritten };
  enum class Source { kOutput, kScalar, kNumber, kProbe, kConstant, kTuple, kCall };

  struct Guard {
    size_t parent;
    Step step;
    nb::handle key;
    Test test;
    nb::handle kind;
    nb::handle expected;
    Py_ssize_t index = 0;  // the key, where that is a position
    std::vector<int64_t> shape{};
  };
  struct Pair {
    size_t first;
    size_t second;
    bool is_same;
  };
  struct Feed {
    Role role;
    std::vector<size_t> guards;
    nb::handle arrange;
    std::vector<int> weights;
    std::vector<int64_t> order;
  };
  struct OutputSpec {
    Source source;
    nb::handle value;
    std::vector<size_t> parts;
    size_t index = 0;  // the value, where that is a position
  };

  bool has_keywords(PyObject* keywords) const;
  static nb::object find(const Guard& guard, const Attempt& attempt);
  static bool passes(const Guard& guard, PyObject* object);
  static bool feed(const Feed& feed, Attempt& attempt);
  static bool feed_array(Role role, nb::object object, Attempt& attempt);
  static nb::object build(const OutputSpec& piece, const Attempt& attempt, nb::handle outputs);

  Py_ssize_t positional_;
  nb::handle keywords_;
  bool needs_elements_;
  std::vector<Guard> guards_;
  std::vector<Pair> pairs_;
  std::vector<Feed> feeds_;
  std::vector<OutputSpec> pieces_;
};

}  // namespace plait
