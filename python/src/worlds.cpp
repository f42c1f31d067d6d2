#include <meshfuse/mpi.h>

#include "binding.h"

namespace meshfuse::python {
namespace {

// The library calls a store without the GIL, and at any time.
template <class Action>
auto with_store(const std::shared_ptr<nb::object>& store, Action action) {
  if (!nb::is_alive()) throw Error("Python has ended, and its store with it");
  const nb::gil_scoped_acquire gil;
  try {
    return action(*store);
  } catch (const nb::python_error& error) {
    throw Error(std::format("the store failed: {}", nb::str(error.value()).c_str()));
  }
}

World join_by_store(const nb::typed<nb::object, nb::any>& given, int rank, int size,
                    const WorldOptions& options) {
  const std::shared_ptr<nb::object> store = shared(given);
  const auto put = [store](const std::string& key, const std::string& value) {
    with_store(store, [&](nb::handle own) {
      own.attr("set")(key, nb::bytes(value.data(), value.size()));
    });
  };
  const auto find = [store](const std::string& key) {
    return with_store(store, [&](nb::handle own) -> std::optional<std::string> {
      if (!nb::cast<bool>(own.attr("check")(std::vector{key}))) return std::nullopt;
      const nb::bytes value(own.attr("get")(key));
      return std::string(value.c_str(), value.size());
    });
  };
  const GilReleased released;
  return World::join({rank, size, put, find}, options);
}

void construct_options(WorldOptions* place, int ranks, const std::string& device,
                       const std::string& transport, double timeout, bool checked,
                       std::optional<int64_t> scratch_limit, int64_t overlap_bytes,
                       std::optional<int> gpu) {
  new (place)
      WorldOptions{ranks, device, transport, timeout, checked, scratch_limit, overlap_bytes, gpu};
}

std::vector<nb::bytes> all_gather(const World& world, const nb::bytes& own) {
  std::vector<std::string> parts = {{own.c_str(), own.size()}};
  {
    const GilReleased released;
    parts = world.all_gather(parts[0]);
  }
  std::vector<nb::bytes> all;
  for (const std::string& part : parts) all.emplace_back(part.data(), part.size());
  return all;
}

}  // namespace

void bind_worlds(nb::module_& module) {
  const WorldOptions usual;
  nb::class_<WorldOptions>(module, "WorldOptions")
      .def("__init__", construct_options, nb::kw_only(), "ranks"_a = 0, "device"_a = usual.device,
           "transport"_a = usual.transport, "timeout"_a = usual.timeout_seconds,
           "checked"_a = false, "scratch_limit"_a = nb::none(), "overlap_bytes"_a = 0,
           "gpu"_a = nb::none());
  nb::class_<Counters>(module, "Counters")
      .def_ro("launches", &Counters::launches)
      .def_ro("compiles", &Counters::compiles)
      .def_ro("wire_bytes", &Counters::wire_bytes)
      .def_ro("arena_bytes", &Counters::arena_bytes);
  const auto identity = [](const World& world) {
    return reinterpret_cast<intptr_t>(&world.state());
  };
  nb::class_<World>(module, "World", "One rank's view of all the ranks.",
                    nb::is_weak_referenceable())
      .def_static("alone", &World::alone, "options"_a, WithoutGil())
      .def_static("join", nb::overload_cast<const WorldOptions&>(&World::join), "options"_a,
                  WithoutGil())
      .def_static(
          "join_mpi",
          [](int handle, const WorldOptions& options) {
            return join_mpi(MPI_Comm_f2c(handle), options);
          },
          "fortran_handle"_a, "options"_a, WithoutGil())
      .def_static("join_by_store", join_by_store, "store"_a, "rank"_a, "size"_a, "options"_a,
                  "The store has set, check and get, as torch.distributed's.")
      .def("duplicate", &World::duplicate, WithoutGil())
      .def_prop_ro("rank", &World::rank)
      .def_prop_ro("size", &World::size)
      .def_prop_ro("device", &World::device)
      .def_prop_ro("gpu", &World::gpu)
      .def_prop_ro("transport", &World::transport)
      .def_prop_ro("counters", &World::counters)
      .def("synchronize", &World::synchronize, WithoutGil())
      .def("barrier", &World::barrier, WithoutGil())
      .def("all_gather", all_gather, "own"_a)
      .def(
          "abort",
          [](const World& world, const std::string& reason) { world.abort(Error(reason)); },
          "reason"_a, WithoutGil())
      .def(
          "__eq__", [=](const World& a, const World& b) { return identity(a) == identity(b); },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", identity)
      .def("__repr__", &World::description);
  module.def(
      "launch",
      [](const WorldOptions& options, const std::function<void(World)>& body) {
        launch(options, body);
      },
      "options"_a, "body"_a, WithoutGil());
  module.def("launcher_rank", launcher_rank);
}

}  // namespace meshfuse::python
