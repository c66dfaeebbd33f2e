#include "python/cuda.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <exception>

#include "cuda/code.h"
#include "cuda/cublas.h"
#include "cuda/cudnn.h"

namespace plait {
namespace {

namespace nb = nanobind;
using namespace cuda;
using namespace nb::literals;

void translate_fault(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DeviceFault& fault) {
    PyErr_SetString(nb::module_::import_("plait.errors").attr("DeviceError").ptr(), fault.what());
  }
}

uintptr_t entry_of(const Operation* operation) { return reinterpret_cast<uintptr_t>(operation); }

Element element_named(const std::string& dtype) {
  if (dtype == "float16") return Element::kFloat16;
  if (dtype == "bfloat16") return Element::kBFloat16;
  if (dtype == "float32") return Element::kFloat32;
  if (dtype == "float64") return Element::kFloat64;
  throw std::invalid_argument("NVIDIA's libraries do not take " + dtype);
}

// Owned from C++, so that a thread without the GIL may drop the last of its operations.
template <typename Library>
void add_library(nb::module_& module, const char* name) {
  const auto load = [](const std::string& path, const CudaDriver& driver) {
    return std::make_shared<Library>(path, driver);
  };
  nb::class_<Library>(module, name).def(nb::new_(load));
}

uintptr_t add_kernel(Code& code, uintptr_t function, unsigned threads, int64_t most_blocks) {
  return entry_of(code.add_kernel(reinterpret_cast<Function>(function), threads, most_blocks));
}

uintptr_t add_product(Code& code, Cublas& library, const std::string& dtype, bool tf32,
                      std::pair<size_t, bool> left, std::pair<size_t, bool> right,
                      std::optional<size_t> bias) {
  return entry_of(code.add(library.product(
      {element_named(dtype), tf32, {left.first, left.second}, {right.first, right.second}, bias})));
}

uintptr_t add_convolution(Code& code, Cudnn& library, const std::string& dtype, bool tf32,
                          bool channels_last, size_t input, size_t weight) {
  return entry_of(code.add(
      library.convolution({element_named(dtype), tf32, channels_last, input, weight})));
}

}  // namespace

void add_cuda_types(nb::module_& module) {
  nb::register_exception_translator(translate_fault);

  nb::class_<Driver>(module, "Driver")
      .def_prop_ro("address", [](Driver& driver) { return reinterpret_cast<uintptr_t>(&driver); })
      .def("__enter__", &Driver::enter)
      .def("__exit__", [](Driver& driver, nb::args) { driver.leave(); });
  nb::class_<CudaDriver, Driver>(module, "CudaDriver")
      .def("__init__", [](CudaDriver* place, const std::string& library, uintptr_t context) {
        new (place) CudaDriver(library, reinterpret_cast<Context>(context));
      });
  add_library<Cublas>(module, "CudaBlas");
  add_library<Cudnn>(module, "CudaDnn");
  nb::class_<Code>(module, "CudaCode")
      .def(nb::init<std::shared_ptr<CudaDriver>>())
      .def("adopt",
           [](Code& code, uintptr_t loaded) { code.adopt(reinterpret_cast<Module>(loaded)); })
      .def("add_kernel", add_kernel)
      .def("add_product", add_product, "library"_a, "dtype"_a, "tf32"_a, "left"_a, "right"_a,
           "bias"_a.none())
      .def("add_convolution", add_convolution, "library"_a, "dtype"_a, "tf32"_a,
           "channels_last"_a, "input"_a, "weight"_a);
}

}  // namespace plait
