#include "python/convention.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "python/arrays.h"

namespace plait {
namespace {

constexpr int64_t kComplexParts[] = {2};

template <typename Enum>
Enum enum_of(nb::handle member) {
  return static_cast<Enum>(nb::cast<int>(nb::int_(member)));
}

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

bool is_true(int answer) {
  if (answer < 0) throw nb::python_error();
  return answer;
}

DType real_dtype(const PyArray_Descr* descr) {
  const auto bytes = static_cast<uint8_t>(PyDataType_ELSIZE(descr));
  if (descr->kind == 'c') return {'f', static_cast<uint8_t>(bytes / 2)};
  return {descr->kind, bytes};
}

struct Number {
  alignas(16) char bits[16] = {};
  DType dtype{};
  bool is_complex = false;
};

// False for an int of more than 64 bits. The object's type has been tested.
bool read_number(PyObject* object, Number& number) {
  const auto store = [&](DType dtype, auto value) {
    number.dtype = dtype;
    std::memcpy(number.bits, &value, sizeof value);
  };
  int overflows = 0;
  if (PyFloat_Check(object)) {
    store({'f', 8}, PyFloat_AS_DOUBLE(object));
  } else if (PyBool_Check(object)) {
    store(kBool, object == Py_True);
  } else if (PyLong_Check(object)) {
    store(kInt64, PyLong_AsLongLongAndOverflow(object, &overflows));
  } else if (PyComplex_Check(object)) {
    store({'f', 8}, PyComplex_AsCComplex(object));
    number.is_complex = true;
  } else {
    const nb::object dtype = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(object)));
    const auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
    number.dtype = real_dtype(descr);
    number.is_complex = descr->kind == 'c';
    PyArray_ScalarAsCtype(object, number.bits);
  }
  return !overflows;
}

bool have_same_bits(PyObject* first, PyObject* second) {
  if (first == second) return true;
  Number a, b;
  return read_number(first, a) && read_number(second, b) && std::ranges::equal(a.bits, b.bits);
}

bool are_equal(PyObject* a, PyObject* b) {
  return is_true(parking_at_exit([&] { return PyObject_RichCompareBool(a, b, Py_EQ); }));
}

bool has_keys(PyObject* dict, PyObject* keys) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t cursor = 0, n = 0; n < PyTuple_GET_SIZE(keys); ++n) {
    PyObject* expected = PyTuple_GET_ITEM(keys, n);
    if (!PyDict_Next(dict, &cursor, &key, nullptr)) return false;
    if (Py_TYPE(key) != Py_TYPE(expected)) return false;
    if (!are_equal(nb::borrow(key).ptr(), expected)) return false;
  }
  return true;
}

// From its first byte to past its last.
std::pair<const char*, const char*> extent_of(PyArrayObject* array) {
  const char* low = PyArray_BYTES(array);
  const char* high = low + PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) == 0) return {nullptr, nullptr};
    const int64_t reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

// Whether the magnitudes of the strides compare as the weights do, and are 0 where those are.
bool has_weights(PyArrayObject* array, std::span<const int> weights) {
  if (weights.empty() || PyArray_SIZE(array) == 0) return true;
  const auto step = [&](int axis) { return std::abs(PyArray_STRIDE(array, axis)); };
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) == 1) continue;
    if ((step(axis) == 0) != (weights[axis] == 0)) return false;
    for (int other = 0; other < axis; ++other) {
      if (PyArray_DIM(array, other) == 1) continue;
      if ((step(axis) <=> step(other)) != (weights[axis] <=> weights[other])) return false;
    }
  }
  return true;
}

nb::object transposed(nb::object array, std::span<const int64_t> order) {
  if (std::ranges::is_sorted(order)) return array;
  PyArray_Dims axes{const_cast<int64_t*>(order.data()), static_cast<int>(order.size())};
  return checked(PyArray_Transpose(as_array(array), &axes));
}

bool writes_over_another(std::span<const Attempt::Fed> arrays) {
  for (const auto& written : arrays) {
    if (!written.is_written) continue;
    const auto [low, high] = extent_of(as_array(written.given));
    for (const auto& other : arrays) {
      const auto [start, end] = extent_of(as_array(other.given));
      if (&other != &written && start < high && low < end) return true;
    }
  }
  return false;
}

}  // namespace

Convention::Convention(nb::handle tables)
    : positional_(nb::cast<Py_ssize_t>(tables[0])),
      keywords_(nb::handle(tables[1])),
      needs_elements_(nb::cast<bool>(tables[6])) {
  for (nb::handle row : tables[2]) {
    Guard guard{nb::cast<size_t>(row[0]), enum_of<Step>(row[1]), row[2],
                enum_of<Test>(row[3]),    row[4],                row[5]};
    if (guard.step == Step::kPositional || guard.step == Step::kItem || guard.step == Step::kCell) {
      guard.index = nb::cast<Py_ssize_t>(guard.key);
    }
    if (guard.test == Test::kArray) {
      guard.shape = nb::cast<std::vector<int64_t>>(guard.expected[1]);
      guard.expected = nb::handle(guard.expected[0]);
    }
    guards_.push_back(std::move(guard));
  }
  for (nb::handle row : tables[3]) {
    feeds_.push_back({enum_of<Role>(row[0]), nb::cast<std::vector<size_t>>(row[1]), row[2],
                      nb::cast<std::vector<int>>(row[3]), nb::cast<std::vector<int64_t>>(row[4])});
  }
  for (nb::handle row : tables[4]) {
    OutputSpec piece{enum_of<Source>(row[0]), row[1], nb::cast<std::vector<size_t>>(row[2])};
    if (piece.source <= Source::kProbe) piece.index = nb::cast<size_t>(piece.value);
    pieces_.push_back(std::move(piece));
  }
  for (nb::handle row : tables[5]) {
    pairs_.push_back({nb::cast<size_t>(row[0]), nb::cast<size_t>(row[1]), nb::cast<bool>(row[2])});
  }
}

bool Convention::match(Attempt& attempt) const {
  if (PyTuple_GET_SIZE(attempt.arguments) != positional_) return false;
  if (!has_keywords(attempt.keywords)) return false;
  attempt.objects.reserve(guards_.size());
  for (const Guard& guard : guards_) {
    if (!passes(guard, attempt.objects.emplace_back(find(guard, attempt)).ptr())) return false;
  }
  for (const auto& [first, second, is_same] : pairs_) {
    if (attempt.objects[first].is(attempt.objects[second]) != is_same) return false;
  }
  attempt.inputs.reserve(feeds_.size());
  attempt.arrays.reserve(feeds_.size());
  for (const Feed& each : feeds_) {
    if (!feed(each, attempt)) return false;
  }
  if (writes_over_another(attempt.arrays)) return false;
  for (auto& [input, given, plain, is_written] : attempt.arrays) {
    const bool is_plain = PyArray_ISCARRAY_RO(as_array(given));
    constexpr int kPlain = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
    const auto copy = [from = given.ptr()] { return PyArray_FROM_OF(from, kPlain); };
    plain = is_plain ? given : checked(parking_at_exit(copy));
    attempt.inputs[input].data = PyArray_DATA(as_array(plain));
  }
  return true;
}

bool Convention::has_keywords(PyObject* keywords) const {
  return keywords ? has_keys(keywords, keywords_.ptr()) : PyTuple_GET_SIZE(keywords_.ptr()) == 0;
}

nb::object Convention::find(const Guard& guard, const Attempt& attempt) {
  const auto entry = [&](PyObject* dict) {
    PyObject* value = PyDict_GetItemWithError(dict, guard.key.ptr());
    if (!value && PyErr_Occurred()) throw nb::python_error();
    return nb::borrow(value);
  };
  if (guard.step == Step::kPositional) {
    return nb::borrow(PyTuple_GET_ITEM(attempt.arguments, guard.index));
  }
  if (guard.step == Step::kKeyword) return entry(attempt.keywords);
  if (guard.step == Step::kHolder) return nb::borrow(guard.key);
  if (guard.step == Step::kContext) {
    PyObject* value = nullptr;
    is_true(PyContextVar_Get(guard.key.ptr(), nullptr, &value));
    return nb::steal(value);
  }
  PyObject* parent = attempt.objects[guard.parent].ptr();
  switch (guard.step) {
    case Step::kItem:  // a property that ran since the length was tested may have changed it
      if (guard.index >= PySequence_Fast_GET_SIZE(parent)) return {};
      return nb::borrow(PySequence_Fast_GET_ITEM(parent, guard.index));
    case Step::kEntry:
      return entry(parent);
    case Step::kConversion: {
      const nb::object converted = invoke_python(guard.key, nb::handle(parent));
      return converted.is_none() ? nb::object() : converted;
    }
    case Step::kCell:
      return nb::borrow(PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(parent), guard.index)));
    default:
      PyObject* value = parking_at_exit([&] { return PyObject_GetAttr(parent, guard.key.ptr()); });
      if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return checked(value);
      PyErr_Clear();
      return {};
  }
}

bool Convention::passes(const Guard& guard, PyObject* object) {
  if (!object || guard.test == Test::kAbsent) return !object && guard.test == Test::kAbsent;
  PyObject* expected = guard.expected.ptr();
  if (guard.test == Test::kSame) return object == expected;
  if (!guard.kind.is(reinterpret_cast<PyObject*>(Py_TYPE(object)))) return false;
  switch (guard.test) {
    case Test::kEqual:
      return are_equal(object, expected);
    case Test::kBits:
      return have_same_bits(object, expected);
    case Test::kLength:
      return PySequence_Fast_GET_SIZE(object) == PyLong_AsSsize_t(expected);
    case Test::kKeys:
      return has_keys(object, expected);
    case Test::kCode:
      return PyFunction_GET_CODE(object) == PyTuple_GET_ITEM(expected, 0) &&
             PyFunction_GET_GLOBALS(object) == PyTuple_GET_ITEM(expected, 1);
    case Test::kArray: {
      PyArrayObject* array = as_array(object);
      const auto *its = PyArray_DESCR(array), *wanted = reinterpret_cast<PyArray_Descr*>(expected);
      const auto agrees = [](int64_t length, int64_t size) { return size < 0 || length == size; };
      return its->kind == wanted->kind && PyDataType_ELSIZE(its) == PyDataType_ELSIZE(wanted) &&
             its->type_num < NPY_NTYPES_LEGACY &&
             std::ranges::equal(shape_of(array), guard.shape, agrees);
    }
    case Test::kPredicate:
      return invoke_python(guard.expected, nb::handle(object)).is(Py_True);
    default:
      return true;
  }
}

bool Convention::feed(const Feed& feed, Attempt& attempt) {
  if (!feed.arrange.is_none()) {
    nb::list members;
    for (const size_t guard : feed.guards) members.append(attempt.objects[guard]);
    const nb::object arranged = checked(call_python(feed.arrange.ptr(), nb::tuple(members).ptr()));
    if (arranged.is_none()) return false;
    Role role = feed.role;
    for (nb::handle array : arranged) {
      if (!feed_array(std::exchange(role, Role::kRead), nb::borrow(array), attempt)) return false;
    }
    return true;
  }
  const nb::object& object = attempt.objects[feed.guards[0]];
  if (feed.role >= Role::kRead) {
    return has_weights(as_array(object), feed.weights) &&
           feed_array(feed.role, transposed(object, feed.order), attempt);
  }
  Number& number = *new (attempt.make<Number>(1)) Number;
  if (!read_number(object.ptr(), number)) return false;
  if (feed.role == Role::kNumber) {
    attempt.inputs.push_back({number.dtype, {kComplexParts, number.is_complex}, number.bits});
    return true;
  }
  int64_t* shape = attempt.make<int64_t>(2);
  shape[0] = 0;
  std::memcpy(&shape[1], number.bits, sizeof(int64_t));
  attempt.inputs.push_back({kBool, {shape, 2}, number.bits});
  return shape[1] >= 0;
}

bool Convention::feed_array(Role role, nb::object object, Attempt& attempt) {
  PyArrayObject* array = as_array(object);
  if (role != Role::kRead && !PyArray_IS_C_CONTIGUOUS(array)) return false;
  if (role == Role::kWritten && !PyArray_ISWRITEABLE(array)) return false;
  // A copy, since another thread may assign to the array's shape while the plan runs.
  size_t rank = PyArray_NDIM(array);
  int64_t* shape = attempt.make<int64_t>(rank + 1);
  std::ranges::copy(shape_of(array), shape);
  if (PyArray_DESCR(array)->kind == 'c') shape[rank++] = kComplexParts[0];
  attempt.arrays.push_back({attempt.inputs.size(), std::move(object), {}, role == Role::kWritten});
  attempt.inputs.push_back({real_dtype(PyArray_DESCR(array)), {shape, rank}, nullptr});
  return true;
}

void Convention::write_back(const Attempt& attempt) {
  for (const auto& [input, given, plain, is_written] : attempt.arrays) {
    if (!is_written || plain.is(given)) continue;
    PyArrayObject *target = as_array(given), *source = as_array(plain);
    is_true(parking_at_exit([&] { return PyArray_CopyInto(target, source); }));
  }
}

nb::object Convention::finish(Attempt& attempt, nb::handle outputs) const {
  write_back(attempt);
  attempt.pieces.reserve(pieces_.size());
  for (const OutputSpec& piece : pieces_) attempt.pieces.push_back(build(piece, attempt, outputs));
  return std::move(attempt.pieces.back());
}

nb::object Convention::build(const OutputSpec& piece, const Attempt& attempt, nb::handle outputs) {
  if (piece.source == Source::kProbe) return attempt.objects.at(piece.index);
  if (piece.source == Source::kConstant) return nb::borrow(piece.value);
  if (piece.source < Source::kProbe) {
    nb::object output = outputs[piece.index];
    if (piece.source == Source::kOutput) return output;
    PyArrayObject* array = as_array(output);
    return checked(piece.source == Source::kScalar ? PyArray_ToScalar(PyArray_DATA(array), array)
                                                   : PyArray_GETITEM(array, PyArray_BYTES(array)));
  }
  nb::object parts = checked(PyTuple_New(std::ssize(piece.parts)));
  for (Py_ssize_t n = 0; const size_t part : piece.parts) {
    PyTuple_SET_ITEM(parts.ptr(), n++, attempt.pieces.at(part).inc_ref().ptr());
  }
  if (piece.source == Source::kTuple) return parts;
  return checked(call_python(piece.value.ptr(), parts.ptr()));
}

}  // namespace plait
