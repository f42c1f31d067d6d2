// A function and a method for each row of the table of ops, and the operators.
#include <algorithm>
#include <numeric>
#include <span>

#include "binding.h"

namespace meshfuse::python {
namespace {

using GraphPointer = std::shared_ptr<Graph>;
using Kind = Parameter::Kind;

bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

GraphPointer graph_in(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<const Value&>(object).graph();
  if (!is_list(object)) return nullptr;
  for (const nb::handle item : object) {
    if (GraphPointer graph = graph_in(item)) return graph;
  }
  return nullptr;
}

// NumPy's scalars are numbers too, but an array of one element is not: it may change.
nb::object plain_number(nb::handle object) {
  const bool is_scalar = nb::hasattr(object, "item") &&
                         nb::hasattr(object, "__array_interface__") &&
                         !nb::hasattr(object, "__len__");
  return is_scalar ? object.attr("item")() : nb::borrow(object);
}

Size integer_of(nb::handle object) {
  const nb::object number = plain_number(object);
  if (nb::isinstance<Size>(number)) return nb::cast<Size>(number);
  int64_t value = 0;
  if (nb::isinstance<nb::bool_>(number)) return nb::cast<bool>(number);
  if (nb::isinstance<nb::int_>(number) && nb::try_cast(number, value)) return value;
  throw UsageError(
      std::format("expected an integer of 64 bits, found {}", nb::repr(number).c_str()));
}

Operand operand_of(nb::handle object, const GraphPointer& graph) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  const nb::object number = plain_number(object);
  if (nb::isinstance<nb::bool_>(number)) return nb::cast<bool>(number);
  if (nb::isinstance<nb::float_>(number)) return nb::cast<double>(number);
  if (nb::isinstance<nb::int_>(number) || nb::isinstance<Size>(number)) return integer_of(number);
  if (!PyComplex_Check(number.ptr())) {
    throw UsageError(
        std::format("expected a value or a number, found a {}; an array must be an argument of the "
                    "fused function",
                    nb::inst_name(number).c_str()));
  }
  const auto parts = nb::cast<std::complex<double>>(number);
  OpCall call("complex");
  for (const double part : {parts.real(), parts.imag()}) {
    call.next();
    call.give({{part}});
  }
  return call.add_to(graph);
}

Arguments argument_of(const Parameter& parameter, nb::handle object, const GraphPointer& graph) {
  if (parameter.kind == Kind::Type) return {{}, {}, type_of(object)};
  const bool takes_list = parameter.kind == Kind::Tensors || parameter.kind == Kind::Integers;
  const bool takes_tensors = parameter.kind == Kind::Tensor || parameter.kind == Kind::Tensors;
  Arguments part = {{}, std::vector<std::vector<Size>>(takes_tensors ? 0 : 1)};
  for (const nb::handle item :
       takes_list&& is_list(object) ? nb::tuple(object) : nb::make_tuple(object))
    takes_tensors ? part.tensors.push_back(operand_of(item, graph))
                  : part.integers[0].push_back(integer_of(item));
  return part;
}

Value call_op(std::string_view name, const nb::tuple& given, const nb::dict& keywords = {}) {
  const bool names_fusion = !given.empty() && nb::isinstance<Fusion>(given[0]);
  GraphPointer graph = names_fusion ? nb::cast<const Fusion&>(given[0]).graph() : graph_in(given);
  if (!graph) graph = graph_in(keywords.values());
  if (!graph)
    throw UsageError(std::format(
        "{}: no argument is a value or a fusion; call it within a fused function", name));
  OpCall call(name);
  const auto give = [&](const Parameter& parameter, nb::handle object) {
    try {
      if (!object.is_none()) call.give(argument_of(parameter, object, graph));
    } catch (const UsageError& error) {
      throw UsageError(std::format("{}: {}: {}", name, parameter.name, error.what()));
    }
  };
  for (size_t k = names_fusion ? 1 : 0; k < given.size(); ++k) give(call.next(), given[k]);
  for (const auto& [keyword, object] : keywords) give(call.next(nb::str(keyword).c_str()), object);
  return call.add_to(graph);
}

std::string signature_of(std::string_view name, const std::vector<Parameter>& parameters,
                         bool is_method) {
  static const std::map<Kind, std::string_view> kTypes = {
      {Kind::Tensor, "Value | Size | float | typing.SupportsComplex"},
      {Kind::Tensors, "collections.abc.Sequence[Value]"},
      {Kind::Integer, "int | Size"},
      {Kind::Integers, "collections.abc.Sequence[int | Size] | int"},
      {Kind::Type, "object"}};
  std::string text = is_method                              ? "self"
                     : parameters[0].kind == Kind::Integers ? "fusion: Fusion, /"
                                                            : "";
  for (size_t k = is_method ? 1 : 0; k < parameters.size(); ++k) {
    const auto& [own, kind, by_default, is_optional] = parameters[k];
    text += std::format("{}{}: {}{}", text.empty() ? "" : ", ", own, kTypes.at(kind),
                        is_optional ? " | None" : "");
    // Python has no default before a parameter without one.
    const auto is_needed = [](const Parameter& later) {
      return !later.is_optional && !later.by_default;
    };
    if (std::ranges::none_of(std::span(parameters).subspan(k), is_needed))
      text += is_optional ? " = None" : std::format(" = {}", *by_default);
  }
  return std::format("def {}({}) -> Value", name, text);
}

// `a[.., item, ..]` along one dimension, which moves on past what that leaves.
Value indexed_along(const Value& a, int& dim, nb::handle item) {
  std::vector<Size> shape = a.shape();
  if (item.is_none()) {
    shape.insert(shape.begin() + dim++, 1);
    return reshape(a, shape);
  }
  const Size extent = shape[dim];
  if (nb::isinstance<Value>(item)) {
    const auto ids = nb::cast<Value>(item);
    return index_select(a, std::exchange(dim, dim + static_cast<int>(ids.shape().size())), ids);
  }
  if (nb::isinstance<nb::slice>(item)) {
    const auto part = [&](const char* name, const Size& usual) {
      return item.attr(name).is_none() ? usual : integer_of(item.attr(name));
    };
    const Size step = part("step", 1);
    const bool rises = !step.known() || step.value() > 0;
    return slice(a, dim++, part("start", rises ? Size(0) : extent),
                 part("stop", rises ? extent : -1 - extent), step);
  }
  if (nb::isinstance<nb::bool_>(item)) throw UsageError("an index cannot be true or false");
  Size at = integer_of(item);
  if (at.known() && extent.known() &&
      (at.value() >= extent.value() || at.value() < -extent.value()))
    throw nb::index_error(std::format("index {} is out of range for dimension {} of size {}",
                                      at.value(), dim, extent.value())
                              .c_str());
  if (at.known() && at.value() < 0) at = at + extent;
  shape.erase(shape.begin() + dim);
  return reshape(slice(a, dim, at, at + 1), shape);
}

Value indexed(Value a, nb::handle key) {
  const nb::tuple items = nb::isinstance<nb::tuple>(key) ? nb::tuple(key) : nb::make_tuple(key);
  int spare = static_cast<int>(a.shape().size());
  int ellipses = 0;
  int lookups = 0;
  int numbers = 0;
  for (const nb::handle item : items) {
    ellipses += item.is(nb::ellipsis()) ? 1 : 0;
    if (item.is_none() || item.is(nb::ellipsis())) continue;
    --spare;
    if (!nb::isinstance<nb::slice>(item)) ++(nb::isinstance<Value>(item) ? lookups : numbers);
  }
  if (spare < 0 || ellipses > 1)
    throw nb::index_error(
        std::format("too many indices for {} dimensions", a.shape().size()).c_str());
  // NumPy would broadcast those against each other.
  if (lookups > 0 && lookups + numbers > 1)
    throw UsageError("an index with a value may otherwise hold only slices, None and ...");
  int dim = 0;
  for (const nb::handle item : items)
    item.is(nb::ellipsis()) ? void(dim += spare) : void(a = indexed_along(a, dim, item));
  return a;
}

void bind_operators(nb::class_<Value>& value) {
  const auto bind = [&](const std::string& method, const char* op, bool is_reflected) {
    const std::string name = std::format("__{}{}__", is_reflected ? "r" : "", method);
    const std::string signature = std::format(
        "def {}(self, other: Value | Size | float | typing.SupportsComplex, /) -> Value", name);
    value.def(
        name.c_str(),
        [=](nb::handle a, nb::handle b) {
          return call_op(op, is_reflected ? nb::make_tuple(b, a) : nb::make_tuple(a, b));
        },
        nb::sig(signature.c_str()));
  };
  for (const auto& [method, op] : {std::pair("add", "add"),
                                   {"sub", "sub"},
                                   {"mul", "mul"},
                                   {"truediv", "div"},
                                   {"floordiv", "floordiv"},
                                   {"mod", "mod"},
                                   {"pow", "pow"},
                                   {"matmul", "matmul"},
                                   {"and", "bitwise_and"},
                                   {"or", "bitwise_or"},
                                   {"xor", "bitwise_xor"},
                                   {"lshift", "left_shift"},
                                   {"rshift", "right_shift"}}) {
    bind(method, op, false);
    bind(method, op, true);
  }
  for (const char* op : {"lt", "le", "gt", "ge", "eq", "ne"}) bind(op, op, false);
  value.def("__neg__", neg)
      .def("__abs__", [](const Value& a) { return abs(a); })
      .def("__invert__", bitwise_not)
      .def("__getitem__", indexed, nb::arg().none())
      .def_prop_ro(
          "mT", [](const Value& a) { return transpose(a, -1, -2); },
          "With the last two dimensions swapped.")
      .def_prop_ro(
          "T",
          [](const Value& a) {
            std::vector<int> dims(a.shape().size());
            std::iota(dims.rbegin(), dims.rend(), 0);
            return permute(a, dims);
          },
          "With its dimensions reversed.")
      .def("__hash__", &Value::id)
      .def("__bool__", [](const Value& /*a*/) -> bool {
        throw UsageError(
            "a value has no elements while a function is traced: choose with where(c, a, b)");
      });
  // NumPy's numbers then leave the operator to the value.
  value.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_ops(nb::module_& module, nb::class_<Value>& value) {
  for (const auto& [op, parameters] : op_table()) {
    const std::string name(op);
    const auto call = [op = op](const nb::args& given, const nb::kwargs& keywords) {
      return call_op(op, given, keywords);
    };
    module.def(name.c_str(), call, nb::sig(signature_of(op, parameters, false).c_str()));
    if (parameters[0].kind != Kind::Tensor) continue;
    value.def(
        name.c_str(),
        [op = op](nb::handle self, const nb::args& given, const nb::kwargs& keywords) {
          return call_op(op, nb::tuple(nb::make_tuple(self) + given), keywords);
        },
        nb::sig(signature_of(op, parameters, true).c_str()));
  }
  module.def("op_names", [] {
    std::vector<std::string_view> names;
    for (const auto& row : op_table()) names.push_back(row.first);
    return names;
  });
  bind_operators(value);
}

}  // namespace meshfuse::python
