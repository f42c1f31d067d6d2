#include "meshfuse/fusion.h"

#include <algorithm>

#include "base/text.h"
#include "ir/builder.h"
#include "ir/layout.h"
#include "ir/limits.h"
#include "ir/sizes.h"
#include "meshfuse/ops.h"

namespace meshfuse {
namespace {

// Layouts come from tensors and from other programs too, whose meshes may have any name.
Mesh under_free_name(const Graph& graph, const Mesh& mesh) {
  std::string name = mesh.name();
  const auto is_taken = [&](const Mesh& known) { return known.name() == name && known != mesh; };
  for (int k = 2; std::ranges::any_of(graph.meshes, is_taken); ++k)
    name = formatted("{}_{}", mesh.name(), k);
  return name == mesh.name() ? mesh : Mesh(name, mesh.axes(), mesh.listed_ranks());
}

Layout admit(Graph& graph, const Layout& layout, size_t dimensions, bool is_input) {
  MF_USER_CHECK(is_input || (layout.strides.empty() && layout.offset.is(0)),
                "only an input can have strides(..) or offset(..)");
  Layout checked = checked_layout(layout, dimensions);
  if (layout.mesh) graph.declare(checked.mesh.emplace(under_free_name(graph, *layout.mesh)));
  return checked;
}

std::vector<std::string> names_of(const Graph& graph, const std::vector<ValueId>& values) {
  return mapped(values, [&](ValueId value) { return graph[value].name; });
}

// An input or a scalar.
Node new_argument(const Graph& graph, std::string_view op, const std::string& name, DType type) {
  check_name("an input or scalar", name);
  MF_USER_CHECK(!graph.argument_names.contains(name), "{} is declared twice", name);
  Node node;
  node.op = &find_op(op);
  node.name = name;
  node.type = type;
  return node;
}

Value add_step(const Value& value, DomainStep step) {
  Node& node = value.graph()->nodes[value.id()];
  MF_USER_CHECK(node.schedule.size() < kMaxScheduleSteps,
                "the schedule has more than the limit of {} steps", kMaxScheduleSteps);
  std::vector<DomainStep> steps = node.schedule;
  steps.push_back(std::move(step));
  check_steps(steps, node.shape.size());
  node.schedule = std::move(steps);
  return value;
}

}  // namespace

DType Value::type() const { return graph_->nodes[id_].type; }

std::vector<Size> Value::shape() const { return graph_->nodes[id_].shape; }

Layout Value::layout() const { return graph_->nodes[id_].layout; }

Value Value::name(const std::string& name) const {
  check_name("a value", name);
  const std::string present = graph_->nodes[id_].name;
  // Inputs and outputs are found by name, so a second name is a second value.
  if (!present.empty() && present != name) return copy(*this).name(name);
  graph_->nodes[id_].name = name;
  return *this;
}

Value Value::pin(const Layout& layout) const {
  Node& node = graph_->nodes[id_];
  MF_USER_CHECK(
      node.op->kind != OpKind::Input && node.op->kind != OpKind::Scalar && node.layout == Layout(),
      "{} has its layout already: pin a copy of it", graph_->label(id_));
  node.layout = admit(*graph_, layout, node.shape.size(), /*is_input=*/false);
  return *this;
}

Value Value::cut() const {
  graph_->nodes[id_].cut = true;
  return *this;
}

Value Value::split(int axis, const Size& size, Side side) const {
  return add_step(*this, {DomainStep::Kind::Split, {axis}, size, side});
}

Value Value::merge(int outer, int inner) const {
  return add_step(*this, {DomainStep::Kind::Merge, {outer, inner}});
}

Value Value::reorder(const std::vector<int>& order) const {
  return add_step(*this, {DomainStep::Kind::Reorder, order});
}

Value Value::parallelize(int axis, const std::string& on) const {
  check_name("a mesh axis", on);
  return add_step(*this, {DomainStep::Kind::Parallelize, {axis}, {}, Side::Inner, on});
}

Value Value::set_allocation(const std::vector<int>& order) const {
  return add_step(*this, {DomainStep::Kind::SetAllocation, order});
}

Fusion::Fusion() : graph_(std::make_shared<Graph>()) {}

Fusion Fusion::of(const Value& value) {
  Fusion fusion;
  fusion.graph_ = value.graph();
  return fusion;
}

std::string Fusion::to_string() const { return print(*graph_); }

std::vector<std::string> Fusion::input_names() const { return names_of(*graph_, graph_->inputs); }

std::vector<std::string> Fusion::scalar_names() const {
  return names_of(*graph_, graph_->scalars());
}

void Fusion::add_mesh(const Mesh& mesh) { graph_->declare(mesh); }

Value Fusion::input(const std::string& name, DType type, const std::vector<Size>& shape,
                    const Layout& layout) {
  Node node = new_argument(*graph_, "<input>", name, type);
  node.shape = shape;
  in_context("input " + name, [&] {
    check_shape(shape);
    node.layout = admit(*graph_, layout, shape.size(), /*is_input=*/true);
  });
  graph_->inputs.push_back(graph_->add(std::move(node)));
  graph_->argument_names.insert(name);
  return {graph_, graph_->inputs.back()};
}

Value Fusion::scalar(const std::string& name, DType type) {
  Node node = new_argument(*graph_, "<scalar>", name, type);
  node.weak = true;
  graph_->argument_names.insert(name);
  return {graph_, graph_->add(std::move(node))};
}

void Fusion::output_into(const std::string& name, const Value& value, const Value& input,
                         const Layout& layout) {
  const std::vector<ValueId>& inputs = graph_->inputs;
  const auto position = position_of(inputs, as_value(graph_, input).id());
  MF_USER_CHECK(position < std::ssize(inputs), "output {} cannot go into {}, which is no input",
                name, graph_->label(input.id()));
  for (const Output& other : graph_->outputs) {
    MF_USER_CHECK(other.into != position, "outputs {} and {} both go into {}", other.name, name,
                  graph_->label(input.id()));
  }
  output(name, value, layout);
  graph_->outputs.back().into = position;
}

std::vector<Mesh> Fusion::meshes() const { return graph_->meshes; }

void Fusion::deliver(const std::string& output, const Layout& layout) {
  const auto found = std::ranges::find(graph_->outputs, output, &Output::name);
  MF_USER_CHECK(found != graph_->outputs.end(), "the program has no output {}", output);
  found->layout = admit(*graph_, layout, (*graph_)[found->value].shape.size(), /*is_input=*/false);
}

void Fusion::output(const std::string& name, const Value& value, const Layout& layout) {
  MF_USER_CHECK(!graph_->output_names.contains(name), "output {} is declared twice", name);
  in_context("output " + name, [&] {
    const Layout checked = admit(*graph_, layout, value.shape().size(), /*is_input=*/false);
    graph_->outputs.push_back({name, as_value(graph_, value).name(name).id(), checked, ""});
  });
  graph_->output_names.insert(name);
}

}  // namespace meshfuse
