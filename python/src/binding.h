// What the parts of the module share.
#pragma once

#include <cxxabi.h>
#include <meshfuse/meshfuse.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

template <>
struct nanobind::detail::type_caster<meshfuse::Shape> : list_caster<meshfuse::Shape, int64_t> {};
template <>
struct nanobind::detail::type_caster<meshfuse::LocalShape>
    : list_caster<meshfuse::LocalShape, int64_t> {};

namespace meshfuse::python {

namespace nb = nanobind;
using namespace nb::literals;

/// For whatever may wait, or take a world's lock: its holder may need the GIL.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  // A Python that is ending unwinds the threads that ask for the GIL, which would abort from here.
  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};
using WithoutGil = nb::call_guard<GilReleased>;

/// A size as Python has it.
using AnySize = std::variant<int64_t, std::string, Size>;
Size size_of(const AnySize& size);
std::vector<Size> sizes_of(const std::vector<AnySize>& sizes);

/// From a name, or NumPy's or PyTorch's type.
DType type_of(nb::handle type);

/// An object that any thread may let go of.
inline std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* own) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete own;
          }};
}

template <class Numbers>
nb::typed<nb::tuple, int, nb::ellipsis> tuple_of(const Numbers& numbers) {
  return nb::tuple(nb::cast(numbers));
}

void bind_layouts(nb::module_& module);
void bind_fusions(nb::module_& module);
void bind_ops(nb::module_& module, nb::class_<Value>& value);
void bind_layers(nb::module_& module);
void bind_worlds(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_calls(nb::module_& module);

}  // namespace meshfuse::python
