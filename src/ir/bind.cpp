#include "ir/bind.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"

namespace meshfuse {
namespace {

std::vector<Size> bind_fully(const std::vector<Size>& list, const Sizes& sizes) {
  std::vector<Size> bound = bind_all(list, sizes);
  values_of(bound);  // Throws, naming a size that has no value.
  return bound;
}

// Solves `size == actual` if `size` is linear in one unknown name. The caller checks the answer.
bool solve(const Size& size, int64_t actual, Sizes& sizes) {
  const Size rest = size.bind(sizes);
  const std::set<std::string> names = rest.names();
  if (names.size() != 1) return false;
  const std::string& name = *names.begin();
  const int64_t at_one = rest.bind({{name, 1}}).value();
  const int64_t slope = rest.bind({{name, 2}}).value() - at_one;
  if (slope == 0 || rest.bind({{name, 3}}).value() != at_one + 2 * slope) return false;
  sizes[name] = 1 + floor_div(actual - at_one, slope);
  return true;
}

// A name that several meshes give different sizes stays without a value.
void add_axis_sizes(const Graph& graph, std::optional<int> world_size, Sizes& sizes) {
  std::map<std::string, std::set<int64_t>> found;
  for (const Mesh& mesh : graph.meshes) {
    const bool bindable = std::ranges::all_of(mesh.axes(), [&](const MeshAxis& axis) {
      return !axis.size || axis.size->bind(sizes).known();
    });
    const Mesh bound = world_size && bindable ? mesh.bind(*world_size, sizes) : mesh;
    for (const MeshAxis& axis : bound.axes()) {
      if (axis.size && axis.size->bind(sizes).known()) {
        found[axis.name].insert(axis.size->bind(sizes).value());
      }
    }
  }
  for (const auto& [name, values] : found) {
    if (values.size() != 1) continue;
    const int64_t given = sizes.emplace(name, *values.begin()).first->second;
    MF_USER_CHECK(given == *values.begin(), "{} is set to {}, but that mesh axis has {} ranks",
                  name, given, *values.begin());
  }
}

Layout bind_layout(Layout layout, size_t dimensions, const Graph& bound, const Sizes& sizes,
                   int world_size) {
  const std::optional<Mesh> mesh = std::exchange(layout.mesh, std::nullopt);
  layout = layout.bind(world_size, sizes);
  for (const Mesh& candidate : bound.meshes) {
    if (mesh && candidate.name() == mesh->name()) layout.mesh = candidate;
  }
  return checked_layout(layout, dimensions);
}

void bind_placement(Graph& bound, ValueId id, const Sizes& sizes, int world_size) {
  Node& node = bound.nodes[id];
  node.layout = bind_layout(node.layout, node.shape.size(), bound, sizes, world_size);
  if (node.schedule.empty()) return;
  for (DomainStep& step : node.schedule) step.size = step.size.bind(sizes);
  in_context("schedule " + bound.label(id), [&] {
    node.layout = layout_from_steps(node.schedule, node.shape, node.layout, bound.meshes);
  });
}

Output bind_output(Output output, const Graph& bound, const Sizes& sizes, int world_size) {
  const Node& node = bound[output.value];
  output.layout = bind_layout(output.layout, node.shape.size(), bound, sizes, world_size);
  if (output.into && node.shape == bound[bound.inputs[*output.into]].shape) {
    Layout given = bound[bound.inputs[*output.into]].layout;
    if (!given.mesh)
      given.splits = replicated(given.mesh.emplace(bound.meshes[0]), node.shape.size()).splits;
    Layout& own = output.layout;
    if (!own.mesh) std::tie(own.mesh, own.splits) = std::tie(given.mesh, given.splits);
    if (own == ownership_of(resolved(given))) {
      std::tie(own.order, own.halo, own.padding) = std::tie(given.order, given.halo, given.padding);
      if (!given.strides.empty()) own.order = allocation_order(given, node.shape.size());
    }
  }
  if (output.layout.order.empty() &&
      contains(node.schedule, DomainStep::Kind::SetAllocation, &DomainStep::kind)) {
    output.layout.order = node.layout.order;
    if (output.layout.padding.empty()) output.layout.padding = node.layout.padding;
  }
  return output;
}

}  // namespace

Sizes solve_sizes(const Graph& graph, const Shapes& shapes, Sizes sizes,
                  std::optional<int> world_size) {
  std::vector<std::pair<const Node*, const Shape*>> given;
  for (const ValueId input : graph.inputs) {
    const auto shape = shapes.find(graph[input].name);
    if (shape != shapes.end()) given.emplace_back(&graph[input], &shape->second);
  }
  for (bool progress = true; progress;) {
    add_axis_sizes(graph, world_size, sizes);
    progress = false;
    for (const auto& [node, shape] : given) {
      for (size_t d = 0; d < std::min(shape->size(), node->shape.size()); ++d) {
        progress = solve(node->shape[d], (*shape)[d], sizes) || progress;
      }
    }
  }
  for (const auto& [node, shape] : given) {
    const std::vector<Size> expected = bind_all(node->shape, sizes);
    for (const Size& size : expected) {
      MF_USER_CHECK(size.known() || expected.size() != shape->size(),
                    "input {}: its shape {} does not settle {} in {}, so set it", node->name,
                    bracketed(*shape), *size.names().begin(), size.to_string());
    }
    MF_USER_CHECK(expected == to_sizes(*shape),
                  "input {} has global shape {}, but is declared {}{}", node->name,
                  bracketed(*shape), bracketed(node->shape),
                  expected == node->shape ? "" : ", which is " + bracketed(expected));
  }
  return sizes;
}

Graph bind_sizes(const Graph& graph, const Sizes& sizes, std::optional<int> world_size) {
  Graph bound;
  bound.inputs = graph.inputs;
  if (world_size) {
    for (const Mesh& mesh : graph.meshes) bound.meshes.push_back(mesh.bind(*world_size, sizes));
    if (bound.meshes.empty())
      bound.meshes.emplace_back("single", std::vector<MeshAxis>{{"rank", 1}});
  }
  for (Node node : graph.nodes) {
    in_context(std::string(node.source), [&] {
      if (node.op->kind == OpKind::Input) node.shape = bind_fully(node.shape, sizes);
      for (std::vector<Size>& list : node.integers) list = bind_fully(list, sizes);
      // A custom call reads halos even where nothing is sharded.
      if (!world_size) node.layout.halo = bind_all(std::exchange(node.layout, {}).halo, sizes);
      const ValueId id = bound.add(std::move(node));
      if (world_size) bind_placement(bound, id, sizes, *world_size);
    });
  }
  for (const Output& output : graph.outputs) {
    in_context(output.source, [&] {
      bound.outputs.push_back(world_size ? bind_output(output, bound, sizes, *world_size) : output);
    });
  }
  return bound;
}

}  // namespace meshfuse
