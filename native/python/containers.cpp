#include "python/containers.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "python/arrays.h"
// After the table of NumPy's functions is named:
#include <numpy/arrayscalars.h>

namespace plait {
namespace {

// A NumPy scalar's value, which has at most eight bytes here.
uint64_t bits_of_scalar(PyObject* scalar) {
  uint64_t bits = 0;
  PyArray_ScalarAsCtype(scalar, &bits);
  return bits;
}

class Column {
 public:
  explicit Column(nb::handle type) : dtype_(parse_dtype(type)) {}

  void push(uint64_t bits) { words_.push_back(bits); }
  int64_t size() const { return std::ssize(words_); }

  nb::object finish() const {
    const int64_t length = size();
    nb::object array = aligned_empty({&length, 1}, dtype_);
    char* const data = PyArray_BYTES(as_array(array));
    const int64_t width = PyArray_ITEMSIZE(as_array(array));
    if (width == 8) {
      std::ranges::copy(words_, reinterpret_cast<uint64_t*>(data));
    } else {
      for (int64_t n = 0; n < length; ++n) std::memcpy(data + n * width, &words_[n], width);
    }
    return array;
  }

 private:
  DType dtype_;
  std::vector<uint64_t> words_;
};

// Collects the values at one place of a schema. It runs no Python, so no container can change.
class Packer {
 public:
  explicit Packer(nb::handle schema) {
    const nb::object type = schema[0];
    type_ = reinterpret_cast<PyTypeObject*>(type.ptr());
    for (const nb::handle part : schema[1]) parts_.emplace_back(part);
    if (type_ == &PyList_Type) {
      for (int n = 0; n < 3; ++n) columns_.emplace_back(nb::str("int64"));
    } else if (parts_.empty()) {
      columns_.emplace_back(type);
    }
  }

  // Whether the value fits the schema.
  bool add(PyObject* value) {
    if (Py_TYPE(value) != type_) return false;
    if (type_ == &PyList_Type) return add_row(value);
    if (parts_.empty()) return add_number(value);
    if (PyTuple_GET_SIZE(value) != std::ssize(parts_)) return false;
    for (size_t n = 0; n < parts_.size(); ++n) {
      if (!parts_[n].add(PyTuple_GET_ITEM(value, n))) return false;
    }
    return true;
  }

  void finish(nb::list& columns, nb::list& pools) const {
    for (const Column& column : columns_) columns.append(column.finish());
    if (type_ == &PyList_Type) pools.append(rows_);
    for (const Packer& part : parts_) part.finish(columns, pools);
  }

 private:
  bool add_number(PyObject* value) {
    uint64_t bits = value == Py_True;
    int overflow = 0;
    if (type_ == &PyLong_Type) {
      bits = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else if (type_ == &PyFloat_Type) {
      bits = std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(value));
    } else if (type_ != &PyBool_Type) {
      bits = bits_of_scalar(value);
    }
    columns_[0].push(bits);
    return overflow == 0;
  }

  bool add_row(PyObject* row) {
    Column &numbers = columns_[0], &starts = columns_[1], &lengths = columns_[2];
    if (Py_REFCNT(row) > 1) {  // any other can be met only once
      const auto [known, is_new] = shared_.try_emplace(row, starts.size());
      if (!is_new) return numbers.push(known->second), true;
    }
    const int64_t length = PyList_GET_SIZE(row);
    numbers.push(starts.size()), starts.push(items_), lengths.push(length);
    items_ += length;
    rows_.append(nb::handle(row));
    for (int64_t n = 0; n < length; ++n) {
      if (parts_.empty() || !parts_[0].add(PyList_GET_ITEM(row, n))) return false;
    }
    return true;
  }

  PyTypeObject* type_;
  std::vector<Packer> parts_;
  std::vector<Column> columns_;
  // Of a list:
  nb::list rows_;
  int64_t items_ = 0;
  std::unordered_map<PyObject*, int64_t> shared_;
};

nb::object pack(nb::handle container, nb::tuple schemas) {
  std::vector<Packer> packers(schemas.begin(), schemas.end());
  if (PyDict_Check(container.ptr())) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(container.ptr(), &at, &key, &value);) {
      if (packers.size() != 2 || !packers[0].add(key) || !packers[1].add(value)) return nb::none();
    }
  } else {
    const bool is_list = PyList_Check(container.ptr());
    for (const nb::handle item : is_list ? nb::borrow<nb::list>(container) : nb::list(container)) {
      if (packers.empty() || !packers[0].add(item.ptr())) return nb::none();
    }
  }
  nb::list columns, pools;
  for (const Packer& packer : packers) packer.finish(columns, pools);
  pools.insert(0, nb::tuple(columns));
  return nb::tuple(pools);
}

// Makes the values at one place of a schema, which has only numbers and tuples.
class Unpacker {
 public:
  Unpacker(nb::handle schema, nb::iterator& columns, int64_t length) {
    const nb::object type = schema[0];
    type_ = reinterpret_cast<PyTypeObject*>(type.ptr());
    for (const nb::handle part : schema[1]) parts_.emplace_back(part, columns, length);
    if (!parts_.empty()) return;
    column_ = columns == nb::iterator::sentinel() ? nullptr : as_array(*columns);
    if (!column_ || PyArray_NDIM(column_) != 1 || PyArray_DIM(column_, 0) < length) {
      throw std::invalid_argument("the columns do not fit the schema");
    }
    ++columns;
  }

  // A new reference.
  PyObject* at(int64_t row) const {
    PyObject* const value = parts_.empty() ? number_at(row) : new_tuple();
    if (!value) throw nb::python_error();
    nb::object owned = nb::steal(value);
    for (size_t n = 0; n < parts_.size(); ++n) PyTuple_SET_ITEM(value, n, parts_[n].at(row));
    if (type_ == &PyTuple_Type) PyObject_GC_UnTrack(value);  // it can be in no cycle
    return owned.release().ptr();
  }

 private:
  PyObject* new_tuple() const {
    const Py_ssize_t size = std::ssize(parts_);
    return type_ == &PyTuple_Type ? PyTuple_New(size) : type_->tp_alloc(type_, size);
  }

  PyObject* number_at(int64_t row) const {
    void* const place = PyArray_GETPTR1(column_, row);
    if (type_ == &PyLong_Type) return PyLong_FromLongLong(*static_cast<int64_t*>(place));
    if (type_ == &PyFloat_Type) return PyFloat_FromDouble(*static_cast<double*>(place));
    if (type_ == &PyBool_Type) return PyBool_FromLong(*static_cast<char*>(place));
    if (type_ == &PyDoubleArrType_Type) {
      PyObject* const scalar = PyArrayScalar_New(Double);
      if (scalar) PyArrayScalar_ASSIGN(scalar, Double, *static_cast<double*>(place));
      return scalar;
    }
    return PyArray_Scalar(place, PyArray_DESCR(column_), nullptr);
  }

  PyTypeObject* type_;
  std::vector<Unpacker> parts_;
  PyArrayObject* column_ = nullptr;
};

nb::object unpack(nb::handle schema, int64_t length, nb::args columns) {
  nb::iterator next = nb::iter(columns);
  const Unpacker unpacker(schema, next, length);
  const nb::object items = nb::steal(PyList_New(length));
  if (!items) throw nb::python_error();
  // A collection would find nothing to free, and must not show the list while it has gaps.
  struct Pause {
    const bool was_enabled = PyGC_Disable();
    ~Pause() {
      if (was_enabled) PyGC_Enable();
    }
  } pause;
  for (int64_t n = 0; n < length; ++n) PyList_SET_ITEM(items.ptr(), n, unpacker.at(n));
  return items;
}

bool is_same(nb::handle first, nb::handle second) {
  PyObject *const a = first.ptr(), *const b = second.ptr();
  if (a == b || Py_TYPE(a) != Py_TYPE(b)) return a == b;
  if (PyLong_CheckExact(a)) return first.equal(second);
  if (PyFloat_CheckExact(a)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyArray_IsScalar(a, Integer) || PyArray_IsScalar(a, Floating)) {
    const bool is_odd = PyArray_IsScalar(a, LongDouble) || PyArray_IsScalar(a, Timedelta);
    return !is_odd && bits_of_scalar(a) == bits_of_scalar(b);
  }
  if (!PyTuple_Check(a) || PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
  for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(a); ++n) {
    if (!is_same(PyTuple_GET_ITEM(a, n), PyTuple_GET_ITEM(b, n))) return false;
  }
  return true;
}

nb::list differences(nb::list first, nb::list second) {
  nb::list positions;
  for (size_t n = 0; n < std::min(first.size(), second.size()); ++n) {
    if (!is_same(PyList_GET_ITEM(first.ptr(), n), PyList_GET_ITEM(second.ptr(), n))) {
      positions.append(n);
    }
  }
  return positions;
}

void store_differences(nb::list target, nb::list before, nb::list after) {
  // Dropping an item may run a finaliser, so the lengths are read again each time.
  for (size_t n = 0; n < std::min({target.size(), before.size(), after.size()}); ++n) {
    PyObject* const item = PyList_GET_ITEM(after.ptr(), n);
    if (!is_same(PyList_GET_ITEM(before.ptr(), n), item)) target[n] = nb::handle(item);
  }
}

}  // namespace

void add_container_functions(nb::module_& module) {
  using namespace nb::literals;
  module.def("pack", pack);
  module.def("unpack", unpack);
  module.def("is_same", is_same, "first"_a.none(), "second"_a.none());
  module.def("differences", differences);
  module.def("store_differences", store_differences);
}

}  // namespace plait
