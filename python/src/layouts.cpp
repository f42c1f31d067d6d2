// Sizes, meshes and layouts.
#include "binding.h"

namespace meshfuse::python {

Size size_of(const AnySize& size) {
  return std::visit([](const auto& given) { return Size(given); }, size);
}

std::vector<Size> sizes_of(const std::vector<AnySize>& sizes) {
  std::vector<Size> result;
  for (const AnySize& size : sizes) result.push_back(size_of(size));
  return result;
}

DType type_of(nb::handle type) {
  const std::string text = nb::str(nb::getattr(type, "__name__", type)).c_str();
  if (const auto found = parse_dtype(text.substr(text.rfind('.') + 1))) return *found;
  throw UsageError(std::format("unknown type '{}'", text));
}

namespace {

template <class Operator>
void bind_arithmetic(nb::class_<Size>& size, const char* name, const char* reflected) {
  using Integer = std::variant<int64_t, Size>;
  static constexpr auto as_size = [](const Integer& b) {
    return std::visit([](const auto& own) { return Size(own); }, b);
  };
  size.def(
      name, [](const Size& a, const Integer& b) { return Operator()(a, as_size(b)); },
      nb::is_operator());
  size.def(
      reflected, [](const Size& a, const Integer& b) { return Operator()(as_size(b), a); },
      nb::is_operator());
}

Mesh make_mesh(const nb::typed<nb::dict, std::string, std::optional<AnySize>>& sizes,
               const std::vector<AnySize>& ranks, const std::string& name) {
  std::vector<MeshAxis> axes;
  for (const auto& [axis, size] : sizes) {
    AnySize given;
    if (!size.is_none() && !nb::try_cast(size, given))
      throw UsageError(std::format("mesh {}: {} is no size", name, nb::repr(size).c_str()));
    axes.push_back(
        {nb::str(axis).c_str(), size.is_none() ? std::nullopt : std::optional(size_of(given))});
  }
  return {name, axes, sizes_of(ranks)};
}

std::vector<std::vector<std::string>> splitting_axes(const Layout& layout) {
  std::vector<std::vector<std::string>> dims;
  for (const std::vector<Split>& splits : layout.splits) {
    std::vector<std::string>& axes = dims.emplace_back();
    for (const Split& split : splits) axes.push_back(split.axis);
  }
  return dims;
}

}  // namespace

void bind_layouts(nb::module_& module) {
  nb::class_<Size> size(module, "Size", "A size name, or arithmetic on some.");
  size.def(nb::init<std::string>(), "name"_a)
      .def_static("at_run_time", &Size::at_run_time, "value"_a,
                  "A number that kernels take as an argument.")
      .def("__repr__", &Size::to_string);
  bind_arithmetic<std::plus<>>(size, "__add__", "__radd__");
  bind_arithmetic<std::minus<>>(size, "__sub__", "__rsub__");
  bind_arithmetic<std::multiplies<>>(size, "__mul__", "__rmul__");
  bind_arithmetic<std::divides<>>(size, "__floordiv__", "__rfloordiv__");
  bind_arithmetic<std::modulus<>>(size, "__mod__", "__rmod__");

  nb::class_<Mesh> mesh(module, "Mesh",
                        "Ranks on named axes. A size of None is the rest of the world.");
  nb::class_<Layout> layout(module, "Layout",
                            "Which rank owns which elements, and how it stores them.");
  mesh.def(nb::new_(&make_mesh), "axes"_a, "ranks"_a = nb::tuple(), "name"_a = "m")
      .def(
          "__getitem__",
          [](const Mesh& own, const std::string& dims) { return on(own, "[" + dims + "]"); },
          "A layout, such as mesh['x, _'].")
      .def_prop_ro("size", &Mesh::size)
      .def("bind", &Mesh::bind, "world_size"_a, "sizes"_a = Sizes())
      .def("group", &Mesh::group, "rank"_a, "axis"_a)
      .def(
          "__eq__", [](const Mesh& a, const Mesh& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Mesh& own) { return own.axes().size(); })
      .def("__repr__", &Mesh::to_string);
  layout.def(nb::init<>())
      .def_static(
          "unplaced",
          [](const std::vector<int>& order) {
            Layout own;
            own.order = order;
            return own;
          },
          "order"_a, "On no mesh yet, with the dimensions in this order in memory.")
      .def_ro("mesh", &Layout::mesh)
      .def_prop_ro("axes", splitting_axes, "For each dimension, the mesh axes that split it.")
      .def_ro("partial", &Layout::partial)
      .def_prop_ro(
          "without_view",
          [](Layout own) {
            own.strides.clear();
            own.offset = 0;
            return own;
          },
          "Without what only an input can have.")
      .def("bind", &Layout::bind, "world_size"_a, "sizes"_a = Sizes())
      .def(
          "__eq__", [](const Layout& a, const Layout& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Layout& own) { return own.splits.size(); })
      .def("__repr__", &Layout::to_string);
  module.def("on", on, "mesh"_a, "text"_a,
             "A layout in the text form, such as '[x, _] order(1, 0)'.");
  module.def("draw", draw, "layout"_a, "shape"_a);

  nb::class_<LocalBox>(module, "LocalBox", "One rank's share of a tensor.")
      .def_ro("in_mesh", &LocalBox::in_mesh)
      .def_prop_ro("sizes", [](const LocalBox& box) { return tuple_of(box.sizes); })
      .def_prop_ro("strides", [](const LocalBox& box) { return tuple_of(box.strides); })
      .def_ro("offset", &LocalBox::offset)
      .def(
          "bytes", [](const LocalBox& box, nb::handle type) { return box.bytes(type_of(type)); },
          "dtype"_a)
      .def(
          "indices",
          [](const LocalBox& box, size_t dim) {
            std::vector<int64_t> all;
            while (std::ssize(all) < box.sizes.at(dim))
              all.push_back(box.global_index(static_cast<int>(dim), std::ssize(all)));
            return all;
          },
          "dim"_a, "The global index of each local one.");
  module.def("local_box", local_box, "layout"_a, "shape"_a, "rank"_a);
}

}  // namespace meshfuse::python
