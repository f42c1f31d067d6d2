// The warm call: a plan on a framework's arrays, by position.
#include <algorithm>

#include "dlpack.h"

namespace meshfuse::python {
namespace {

class Call {
 public:
  Call(Plan plan, const std::vector<std::optional<std::string>>& arguments,
       std::vector<std::string> results, std::optional<Framework> framework)
      : plan_(std::move(plan)), results_(std::move(results)), framework_(std::move(framework)) {
    for (const std::optional<std::string>& name : arguments) {
      Slot& slot = slots_.emplace_back(Slot{name.value_or("")});
      const auto input = plan_.inputs().find(slot.name);
      if (input != plan_.inputs().end()) slot.spec = &input->second;
    }
    for (const std::string& result : results_) {
      const auto slot = std::ranges::find(slots_, plan_.goes_into(result), &Slot::name);
      sources_.push_back(slot == slots_.end() ? -1 : slot - slots_.begin());
      if (slot != slots_.end()) slot->is_written = true;
    }
  }

  /// Has `attempt` take arguments like these, with none of those `flags` set.
  void expect(const nb::tuple& arguments, bool is_single, const std::vector<nb::str>& flags) {
    for (size_t k = 0; k < slots_.size(); ++k)
      slots_[k].expected = slots_[k].name.empty() ? arguments[k] : nb::borrow(arguments[k].type());
    is_single_ = is_single;
    flags_ = flags;
  }

  /// None if the arguments are not those expected.
  nb::object attempt(const nb::args& arguments) {
    if (arguments.size() != slots_.size()) return nb::none();
    for (size_t k = 0; k < slots_.size(); ++k) {
      if (!is_expected(slots_[k], arguments[k])) return nb::none();
    }
    const nb::object results = run(arguments, /*is_attempt=*/true);
    return is_single_ && !results.is_none() ? results[0] : results;
  }

  nb::object run(const nb::args& arguments, bool is_attempt);

 private:
  struct Slot {
    // Empty for a constant.
    std::string name;
    // Null but for an input.
    const TensorSpec* spec = nullptr;
    bool is_written = false;
    // The constant, or the type.
    nb::object expected{};
    // The last array's, which the next is likely to share.
    std::shared_ptr<const TensorForm> form{};
    LocalShape sizes{};
    std::vector<int64_t> strides{};
  };

  bool is_expected(const Slot& slot, nb::handle given) const {
    // Other things may be equal and yet differ, as objects that hold 1 and 1.0.
    if (slot.name.empty())
      return given.is(slot.expected) ||
             (PyLong_CheckExact(given.ptr()) && PyLong_CheckExact(slot.expected.ptr()) &&
              given.equal(slot.expected));
    return given.type().is(slot.expected) &&
           (slot.spec == nullptr || std::ranges::none_of(flags_, [&](const nb::str& flag) {
              const nb::object value = given.attr(flag);
              return (PyCallable_Check(value.ptr()) != 0 ? value() : value).is(Py_True);
            }));
  }

  Tensor borrow(Slot& slot, const ArrayView& view) const;

  Plan plan_;
  World world_ = plan_.world();
  std::vector<Slot> slots_;
  std::vector<std::string> results_;
  // For each result, the argument that it goes into, or -1.
  std::vector<int64_t> sources_;
  // With none, the results are tensors.
  std::optional<Framework> framework_;
  bool is_single_ = false;
  std::vector<nb::str> flags_;
};

Tensor Call::borrow(Slot& slot, const ArrayView& view) const {
  try {
    check_device(view, world_);
    if (slot.is_written && view.is_read_only)
      throw UsageError("it is to be written, but its array is read-only");
    if (!slot.form || view.type != slot.spec->type || view.sizes != slot.sizes ||
        view.strides != slot.strides) {
      // Frameworks differ in the strides of dimensions that take no step.
      std::vector<int64_t> strides = view.strides;
      const LocalBox box = local_box(slot.spec->layout, slot.spec->shape, world_.rank());
      for (size_t dim = 0; dim < strides.size() && view.sizes == box.sizes; ++dim)
        strides[dim] = view.sizes[dim] > 1 ? strides[dim] : box.strides[dim];
      Tensor tensor = Tensor::borrow(world_, {view.type, slot.spec->shape, slot.spec->layout},
                                     view.data, view.sizes, strides);
      if (view.type != slot.spec->type) return tensor;
      std::tie(slot.form, slot.sizes, slot.strides) =
          std::tie(tensor.form(), view.sizes, view.strides);
    }
  } catch (const UsageError& error) {
    throw UsageError(std::format("input {}: {}", slot.name, error.what()));
  }
  return {world_, slot.form, {std::shared_ptr<std::byte>(), static_cast<std::byte*>(view.data)}};
}

nb::object Call::run(const nb::args& arguments, bool is_attempt) {
  if (arguments.size() != slots_.size())
    throw UsageError(
        std::format("the call takes {} arguments, not {}", slots_.size(), arguments.size()));
  const std::optional<int> gpu = world_.gpu();
  const std::optional<Framework::Stream> stream =
      gpu && framework_ ? framework_->current_stream(*gpu) : std::nullopt;
  void* const handle = stream ? stream->handle : world_.stream();
  // An array that is in no stream's order may be freed as soon as the call returns.
  bool waits = !gpu;
  std::vector<nb::object> owners;
  Tensors inputs;
  Scalars scalars;
  for (size_t k = 0; k < slots_.size(); ++k) {
    Slot& slot = slots_[k];
    const nb::handle given = arguments[k];
    if (slot.spec == nullptr) {
      Scalar number;
      if (!slot.name.empty() &&
          (!nb::try_cast(given, number) ||
           (PyLong_Check(given.ptr()) && !std::holds_alternative<int64_t>(number) &&
            !PyBool_Check(given.ptr()))))
        throw UsageError(std::format("scalar {} cannot be {}", slot.name, nb::repr(given).c_str()));
      if (!slot.name.empty()) scalars.emplace(slot.name, number);
    } else if (!is_attempt && nb::isinstance<Tensor>(given)) {
      const Tensor& tensor =
          inputs.emplace(slot.name, nb::cast<const Tensor&>(given)).first->second;
      if (slot.is_written) check_writable("input " + slot.name, tensor);
    } else {
      ArrayView view;
      try {
        view = framework_ ? framework_->view(given, handle) : view_by_protocol(given, handle);
      } catch (const nb::python_error&) {
        if (is_attempt) return nb::none();
        throw;
      }
      if (is_attempt && (view.type != slot.spec->type || view.gpu != gpu ||
                         view.sizes != slot.sizes || view.strides != slot.strides || !slot.form))
        return nb::none();
      inputs.emplace(slot.name, borrow(slot, view));
      owners.push_back(std::move(view.owner));
      waits = waits || !stream;
    }
  }
  Tensors outputs;
  {
    const GilReleased released;
    const auto turn = world_.take_turn();
    if (gpu) world_.set_stream(handle);
    outputs = plan_.run(inputs, scalars);
    if (waits || world_.has_met_bad_id()) world_.synchronize();
  }
  if (stream) keep_stream(world_, stream->owner);
  nb::list results;
  for (size_t k = 0; k < results_.size(); ++k) {
    const Tensor& tensor = outputs.at(results_[k]);
    results.append(sources_[k] >= 0 ? nb::borrow(arguments[sources_[k]])
                   : framework_     ? framework_->array_of(tensor)
                                    : nb::cast(tensor));
  }
  return nb::tuple(results);
}

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<Call>(module, "Call",
                   "A plan that takes its inputs and scalars by position. An argument with no name "
                   "is passed over.")
      .def(nb::init<Plan, const std::vector<std::optional<std::string>>&, std::vector<std::string>,
                    std::optional<Framework>>(),
           "plan"_a, "arguments"_a, "results"_a, "framework"_a.none())
      .def("expect", &Call::expect, "arguments"_a, "is_single"_a, "flags"_a,
           nb::sig("def expect(self, arguments: tuple[object, ...], is_single: bool, flags: "
                   "collections.abc.Sequence[str]) -> None"))
      .def("attempt", &Call::attempt,
           nb::sig("def attempt(self, *arguments: object) -> typing.Any"))
      .def(
          "__call__",
          [](Call& own, const nb::args& arguments) { return own.run(arguments, false); },
          nb::sig("def __call__(self, *arguments: object) -> tuple[typing.Any, ...]"));
}

}  // namespace meshfuse::python
