// Tensors, and whole arrays in host memory.
#include <nanobind/stl/filesystem.h>

#include <cstring>

#include "dlpack.h"

namespace meshfuse::python {
namespace {

Tensor borrowed(const World& world, const TensorSpec& spec, const ArrayView& view) {
  check_device(view, world);
  const Tensor plain = Tensor::borrow(world, {view.type, spec.shape, spec.layout}, view.data,
                                      view.sizes, view.strides);
  return {world,
          plain.form(),
          {static_cast<std::byte*>(view.data), Loan{shared(view.owner), view.is_read_only}}};
}

void move_to_stream(const World& world, void* stream) {
  const GilReleased released;
  world.set_stream(stream);
}

Tensor borrow_from(const Framework& framework, nb::handle array, const Shape& shape,
                   const Layout& layout, const World& world) {
  if (const auto stream = world.gpu() ? framework.current_stream(*world.gpu()) : std::nullopt) {
    move_to_stream(world, stream->handle);
    keep_stream(world, stream->owner);
  }
  const ArrayView view = framework.view(array, world.stream());
  return borrowed(world, {view.type, shape, layout}, view);
}

// The world stays on the consumer's stream, so that it reuses the memory only after the consumer's
// work.
nb::object to_dlpack(const Tensor& tensor, std::optional<intptr_t> stream,
                     std::optional<std::pair<int, int>> version,
                     std::optional<std::pair<int, int>> device, std::optional<bool> copies) {
  const World& world = tensor.world();
  if (copies.value_or(false) || device.value_or(dlpack_device(world)) != dlpack_device(world))
    throw nb::buffer_error("a tensor is shared on its own device, and never copied");
  if (world.gpu() && stream != -1) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes streams as integers.
    move_to_stream(world, stream.value_or(1) == 1 ? nullptr : reinterpret_cast<void*>(*stream));
    if (const nb::object cupy = nb::module_::import_("sys").attr("modules").attr("get")("cupy");
        !cupy.is_none())
      keep_stream(world, cupy.attr("cuda").attr("get_current_stream")());
  }
  return capsule_of(tensor, version && version->first >= 1);
}

const World& host_world() {
  static const World* const world = new World(World::alone({.device = "host"}));
  return *world;
}

TensorSpec whole_spec(DType type, const Shape& shape) {
  Layout layout;
  layout.mesh = Mesh("one", {{"rank", 1}});
  layout.splits.resize(shape.size());
  return {type, shape, layout};
}

Array to_array(nb::handle object) {
  const ArrayView view = view_by_protocol(object, std::nullopt);
  const Tensor tensor =
      borrowed(host_world(), whole_spec(view.type, {view.sizes.begin(), view.sizes.end()}), view);
  const GilReleased released;
  return unshard(tensor);
}

Tensor as_tensor(const Array& array) {
  const LocalShape sizes(array.shape().begin(), array.shape().end());
  const Tensor plain =
      Tensor::borrow(host_world(), whole_spec(array.type(), array.shape()), array.data(), sizes);
  return {host_world(), plain.form(), {std::make_shared<Array>(array), array.data()}};
}

}  // namespace

void check_writable(const std::string& name, const Tensor& tensor) {
  const Loan* const loan = std::get_deleter<Loan>(tensor.data());
  if (loan != nullptr && loan->is_read_only)
    throw UsageError(std::format("{} is to be written, but its array is read-only", name));
}

void bind_tensors(nb::module_& module) {
  nb::class_<Framework>(module, "Framework", "How one library's arrays come and go.")
      .def(nb::init<nb::handle, nb::object, nb::object>(), "array_type"_a, "from_dlpack"_a,
           "current_stream"_a.none())
      .def(
          "describe",
          [](const Framework& own, nb::handle array) {
            const ArrayView view = own.view(array, std::nullopt);
            return nb::make_tuple(name_of(view.type), tuple_of(view.sizes), view.gpu);
          },
          "array"_a,
          nb::sig("def describe(self, array: object) -> tuple[str, tuple[int, ...], int | None]"))
      .def("borrow", borrow_from, "array"_a, "shape"_a, "layout"_a, "world"_a);
  nb::class_<TensorSpec>(module, "TensorSpec", "A global tensor without its elements.")
      .def(
          "__init__",
          [](TensorSpec* place, nb::handle type, const Shape& shape, const Layout& layout) {
            new (place) TensorSpec{type_of(type), shape, layout};
          },
          "dtype"_a, "shape"_a, "layout"_a)
      .def_prop_ro("dtype", [](const TensorSpec& own) { return name_of(own.type); })
      .def_prop_ro("shape", [](const TensorSpec& own) { return tuple_of(own.shape); })
      .def_ro("layout", &TensorSpec::layout);
  nb::class_<Tensor>(
      module, "Tensor",
      "One rank's share of a global tensor. Any library's from_dlpack gives that share.")
      .def_static("zeros", &Tensor::zeros, "world"_a, "spec"_a, WithoutGil())
      .def_prop_ro("world", [](const Tensor& own) { return own.world(); })
      .def_prop_ro("dtype", [](const Tensor& own) { return name_of(own.type()); })
      .def_prop_ro("shape", [](const Tensor& own) { return tuple_of(own.shape()); })
      .def_prop_ro("local_shape", [](const Tensor& own) { return tuple_of(own.local_shape()); })
      .def_prop_ro("layout", [](const Tensor& own) { return own.layout(); })
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& own) { return dlpack_device(own.world()); })
      .def("__repr__", [](const Tensor& own) {
        return std::format("Tensor({}, {} on {})", name_of(own.type()),
                           nb::repr(tuple_of(own.shape())).c_str(), own.layout().to_string());
      });
  module.def(
      "shard",
      [](nb::handle whole, const Layout& layout, const World& world) {
        const Array array = to_array(whole);
        const GilReleased released;
        return shard(array, layout, world);
      },
      "whole"_a, "layout"_a, "world"_a,
      "This rank's share of an array in host memory. No communication.");
  module.def(
      "unshard", [](const Tensor& tensor) { return as_tensor(unshard(tensor)); }, "tensor"_a,
      WithoutGil(), "The whole tensor in host memory, on every rank. Collective.");
  module.def(
      "reference",
      [](const Fusion& fusion, const std::map<std::string, nb::object>& inputs, const Sizes& sizes,
         const Scalars& scalars) {
        Arrays arrays;
        for (const auto& [name, object] : inputs) arrays.emplace(name, to_array(object));
        const GilReleased released;
        Tensors outputs;
        for (const auto& [name, array] : reference(fusion, arrays, sizes, scalars))
          outputs.emplace(name, as_tensor(array));
        return outputs;
      },
      "fusion"_a, "inputs"_a, "sizes"_a = Sizes(), "scalars"_a = Scalars(),
      "Evaluates a fusion with plain loops over whole arrays in host memory.");
  module.def(
      "expect_close",
      [](const Tensor& actual, nb::handle expected, double relative, double absolute) {
        const Array array = to_array(expected);
        const GilReleased released;
        testing::expect_close(actual, array, {relative, absolute, relative == 0 && absolute == 0});
      },
      "actual"_a, "expected"_a, "relative"_a = 0, "absolute"_a = 0,
      "Names the rank and global index of a mismatch, on every rank. By default it compares bits.");
  module.def(
      "load",
      [](const std::filesystem::path& path, const std::string& name, const TensorSpec& spec,
         const World& world) { return TensorFile(path).load(name, spec, world); },
      "path"_a, "name"_a, "spec"_a, "world"_a, WithoutGil(),
      "This rank's share of a tensor in a safetensors file.");
  module.def(
      "save",
      [](const std::filesystem::path& path, const Tensors& tensors, const World& world) {
        save_tensors(path, tensors, world);
      },
      "path"_a, "tensors"_a, "world"_a, WithoutGil());
}

}  // namespace meshfuse::python
