#include <nanobind/stl/array.h>

#include "dlpack.h"

namespace meshfuse::python {
namespace {

Tensors run_plan(const Plan& plan, const Tensors& inputs, const Scalars& scalars) {
  for (const auto& output : plan.outputs()) {
    const std::optional<std::string> input = plan.goes_into(output.first);
    if (input && inputs.contains(*input)) check_writable("input " + *input, inputs.at(*input));
  }
  return plan.run(inputs, scalars);
}

Tensors run_program(Program& program, const Tensors& inputs, const Scalars& scalars,
                    const Sizes& sizes) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : inputs) shapes.emplace(name, tensor.shape());
  return run_plan(program.prepare(sizes, shapes), inputs, scalars);
}

}  // namespace

void bind_programs(nb::module_& module) {
  nb::class_<Plan>(module, "Plan", "A program compiled for one set of sizes.")
      .def_prop_ro("inputs", &Plan::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Plan::outputs, nb::rv_policy::copy)
      .def("explain", &Plan::explain, WithoutGil())
      .def("run", run_plan, "inputs"_a = Tensors(), "scalars"_a = Scalars(), WithoutGil());
  nb::class_<Program>(module, "Program", "A fusion on a world, with a plan for each set of sizes.")
      .def(nb::init<const Fusion&, World>(), "fusion"_a, "world"_a)
      .def(
          "prepare", [](Program& own, const Sizes& sizes) { return own.prepare(sizes); },
          "sizes"_a = Sizes(), WithoutGil())
      .def("__call__", run_program, "inputs"_a = Tensors(), "scalars"_a = Scalars(),
           "sizes"_a = Sizes(), WithoutGil());
  nb::class_<Passes>(module, "Passes", "The plans of the forward and the backward pass.")
      .def_ro("forward", &Passes::forward)
      .def_ro("backward", &Passes::backward)
      .def_ro("reached", &Passes::reached);
  module.def(
      "differentiate",
      [](const Fusion& fusion, const std::vector<std::string>& inputs, const World& world,
         const std::vector<std::string>& unused) {
        return differentiate(fusion, inputs, world, {}, {unused.begin(), unused.end()});
      },
      "fusion"_a, "inputs"_a, "world"_a, "unused"_a = nb::tuple(), WithoutGil());
  module.def("pencil_layouts", pencil_layouts, "grid"_a);
  module.def(
      "autotune",
      [](const World& world, const Shape& shape, nb::handle given) {
        const DType type = type_of(given);
        const GilReleased released;
        const Trial best =
            autotune(world, [&](const Grid& grid) { return pencil_cycle(shape, type, grid); })[0];
        return std::pair(best.grid, best.transport);
      },
      "world"_a, "shape"_a, "dtype"_a,
      "The fastest grid and transport for a pencil cycle. Collective.");
}

}  // namespace meshfuse::python
