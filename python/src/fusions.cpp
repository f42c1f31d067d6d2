// Fusions, their values and their explanations.
#include <nanobind/stl/filesystem.h>

#include "binding.h"

namespace meshfuse::python {
namespace {

nb::typed<nb::tuple, nb::any, nb::ellipsis> shape_of(const Value& value) {
  nb::list shape;
  for (const Size& size : value.shape())
    shape.append(size.known() ? nb::cast(size.value()) : nb::cast(size));
  return nb::tuple(shape);
}

void bind_explanations(nb::module_& module) {
  using Step = Explanation::Step;
  const auto named = [](const Explanation& own, const std::string& name) {
    if (!own.values.contains(name)) throw UsageError("the program has no value " + name);
    return own.values.at(name);
  };
  nb::class_<Step>(module, "Step")
      .def_ro("kind", &Step::kind)
      .def_ro("name", &Step::name)
      .def_ro("reason", &Step::reason)
      .def_ro("cuda", &Step::cuda);
  nb::class_<Explanation>(module, "Explanation", "A plan as one rank runs it.")
      .def_ro("steps", &Explanation::steps)
      .def_ro("wire_bytes", &Explanation::wire_bytes)
      .def_ro("workspace_bytes", &Explanation::workspace_bytes)
      .def_ro("floor_bytes", &Explanation::floor_bytes)
      .def(
          "layout_of",
          [=](const Explanation& own, const std::string& name) { return named(own, name).layout; },
          "name"_a)
      .def(
          "shape_of",
          [=](const Explanation& own, const std::string& name) {
            return tuple_of(named(own, name).shape);
          },
          "name"_a)
      .def("to_json", &Explanation::to_json, "cuda"_a = false)
      .def("to_dot", &Explanation::to_dot)
      .def("__repr__", &Explanation::to_string);
  module.def(
      "explain",
      [](const Fusion& fusion, std::optional<int> ranks, int rank, const Sizes& sizes,
         const std::string& transport) { return explain(fusion, {ranks, rank, sizes, transport}); },
      "fusion"_a, "ranks"_a = nb::none(), "rank"_a = 0, "sizes"_a = Sizes(), "transport"_a = "auto",
      "Plans for an H100. Needs no GPU and starts no ranks.");
}

}  // namespace

void bind_fusions(nb::module_& module) {
  nb::class_<Fusion> fusion(module, "Fusion", "A tensor program on global tensors.");
  nb::class_<Value> value(module, "Value", "A global tensor in a fusion.");
  value.def_prop_ro("dtype", [](const Value& own) { return name_of(own.type()); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("ndim", [](const Value& own) { return own.shape().size(); })
      // An array's order in memory is no part of what a function sees.
      .def_prop_ro("layout",
                   [](const Value& own) { return own.layout().mesh ? own.layout() : Layout(); })
      .def_prop_ro("fusion", &Fusion::of)
      .def("name", &Value::name, "name"_a)
      .def(
          "pin", [](const Value& own, const Layout& layout) { return copy(own).pin(layout); },
          "layout"_a, "The same elements in this layout.")
      .def("cut", &Value::cut)
      .def("__repr__", [](const Value& own) {
        return std::format("Value({}, {})", name_of(own.type()), nb::repr(shape_of(own)).c_str());
      });
  fusion.def(nb::init<>())
      .def_static("parse", &Fusion::parse, "text"_a, "source_name"_a = "<program>")
      .def_static(
          "read", [](const std::filesystem::path& path) { return Fusion::read(path); }, "path"_a)
      .def("add_mesh", &Fusion::add_mesh, "mesh"_a)
      .def_prop_ro("meshes", &Fusion::meshes)
      .def(
          "input",
          [](Fusion& own, const std::string& name, nb::handle type,
             const std::vector<AnySize>& shape, const std::optional<Layout>& layout) {
            return own.input(name, type_of(type), sizes_of(shape), layout.value_or(Layout()));
          },
          "name"_a, "dtype"_a, "shape"_a, "layout"_a = nb::none())
      .def(
          "scalar",
          [](Fusion& own, const std::string& name, nb::handle type) {
            return own.scalar(name, type_of(type));
          },
          "name"_a, "dtype"_a)
      .def(
          "output",
          [](Fusion& own, const std::string& name, const Value& result,
             const std::optional<Layout>& given, const std::optional<Value>& into) {
            const Layout layout = given.value_or(Layout());
            into ? own.output_into(name, result, *into, layout) : own.output(name, result, layout);
          },
          "name"_a, "value"_a, "layout"_a = nb::none(), "into"_a = nb::none())
      .def("deliver", &Fusion::deliver, "output"_a, "layout"_a, "Gives an output another layout.")
      .def("__repr__", &Fusion::to_string);
  bind_ops(module, value);
  bind_explanations(module);
}

}  // namespace meshfuse::python
