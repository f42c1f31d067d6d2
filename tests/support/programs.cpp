#include "support/programs.h"

#include "base/integer.h"
#include "base/text.h"

namespace meshfuse {
namespace {

std::vector<int> owners(const Split& split, int64_t count, int ranks) {
  std::vector<int> owner;
  for (int part = 0; std::ssize(owner) < count; part = (part + 1) % ranks) {
    int64_t take = (count + ranks - 1) / ranks;
    if (split.kind == Split::Kind::Balanced) take = count / ranks + (part < count % ranks ? 1 : 0);
    if (split.kind == Split::Kind::Listed || split.kind == Split::Kind::Repeated)
      take = split.arguments[part].value();
    if (split.kind == Split::Kind::Cyclic) take = split.arguments[0].value();
    owner.insert(owner.end(), take, part);
  }
  return owner;
}

}  // namespace

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

Plan run_checked(const World& world, const std::string& text, const Sizes& sizes) {
  try {
    const Fusion fusion = Fusion::parse(text);
    Plan plan = Program(fusion, world).prepare(sizes);
    testing::run_checked(fusion, plan, testing::seeded_inputs(world, plan));
    return plan;
  } catch (const Error& error) {
    throw Error(formatted("{}\nin the program\n{}", error.what(), text));
  }
}

Explanation run_counted(const World& world, const std::string& text) {
  const int64_t before = world.counters().wire_bytes;
  const int64_t stated = run_checked(world, text).explain().wire_bytes;
  int64_t counted = 0;
  for (const std::string& own :
       world.all_gather(std::to_string(world.counters().wire_bytes - before)))
    counted += std::stoll(own);
  EXPECT_EQ(counted, stated) << text;
  return explain_text(text, world.size(), {}, world.rank());
}

std::string if_sharded(const World& world, const std::string& names) {
  return world.size() > 1 ? names : "";
}

std::string layout_of(const Explanation& plan, const std::string& name) {
  return plan.values.at(name).layout.to_string();
}

Arrays run_on(const World& world, const std::string& text, const Arrays& inputs) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, array] : inputs) shapes[name] = array.shape();
  const Plan plan = Program(Fusion::parse(text), world).prepare({}, shapes);
  Tensors shares;
  for (const auto& [name, array] : inputs)
    shares.emplace(name, shard(array, plan.inputs().at(name).layout, world));
  Arrays outputs;
  for (const auto& [name, tensor] : plan.run(shares)) outputs.emplace(name, unshard(tensor));
  return outputs;
}

World checked_host() { return World::alone({.device = "host", .checked = true}); }

Explanation explain_text(const std::string& text, int ranks, const Sizes& sizes, int rank) {
  return explain(Fusion::parse(text), {ranks, rank, sizes});
}

std::string step_names(const Explanation& explanation) {
  return join(explanation.steps, " ", [](const Explanation::Step& step) { return step.name; });
}

std::string collective_names(const Explanation& explanation) {
  Explanation collectives = explanation;
  std::erase_if(collectives.steps,
                [](const Explanation::Step& step) { return step.kind != "collective"; });
  return step_names(collectives);
}

Array array_of(DType type, const Shape& shape, const std::vector<double>& elements) {
  Array array(type, shape);
  for (int64_t i = 0; i < array.elements(); ++i) array.set(i, elements[i % elements.size()]);
  return array;
}

std::vector<double> elements_of(const Array& array) {
  std::vector<double> elements(array.elements());
  for (int64_t i = 0; i < array.elements(); ++i) elements[i] = array.get(i).real();
  return elements;
}

Array iota_array(DType type, const Shape& shape) {
  Array array(type, shape);
  for (int64_t i = 0; i < array.elements(); ++i) array.set(i, static_cast<double>(i));
  return array;
}

std::string permutation_program(std::string_view type, const Numbers& shape,
                                const std::vector<int>& dims) {
  return formatted("input a: {}{}\nb = permute(a, {})\noutput b\n", type, bracketed(shape),
                   bracketed(dims));
}

std::vector<int> Dice::permutation(size_t count) {
  std::vector<int> order = sequence(count);
  for (int i = 1; i < static_cast<int>(count); ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Mesh Dice::mesh(const std::string& name, int world_size) {
  int size = one_in(4) ? between(1, world_size) : world_size;
  std::vector<Size> ranks;
  if (one_in(3)) {
    for (const int rank : permutation(world_size)) ranks.emplace_back(rank);
    ranks.resize(size);
  }
  std::vector<MeshAxis> axes;
  for (const char* axis : {"z", "y"}) {
    const int factor = between(1, 3);
    if (size % factor != 0 || (factor == 1 && !one_in(4))) continue;
    axes.push_back({axis, factor});
    size /= factor;
  }
  axes.push_back({"x", size});
  return {name, axes, ranks};
}

Layout Dice::layout(const Mesh& mesh, const Shape& shape) {
  Layout layout;
  layout.mesh = mesh;
  layout.splits.resize(shape.size());
  for (const int axis : permutation(mesh.axes().size())) {
    if (shape.empty() || one_in(5)) continue;
    const int dim = between(0, static_cast<int>(shape.size()) - 1);
    Split split = {
        mesh.axes()[axis].name,
        pick<Split::Kind>({Split::Kind::Block, Split::Kind::Balanced, Split::Kind::Cyclic})};
    if (split.kind == Split::Kind::Cyclic) split.arguments = {between(1, 5)};
    if (one_in(8)) {
      split = {split.axis, Split::Kind::Repeated, std::vector<Size>(mesh.axis_size(axis))};
      for (Size& size : split.arguments) size = between(&size == split.arguments.data() ? 1 : 0, 4);
    }
    if (layout.splits[dim].empty() && one_in(4)) {
      split = {split.axis, Split::Kind::Listed, std::vector<Size>(mesh.axis_size(axis))};
      for (int left = static_cast<int>(shape[dim]); left > 0;) {
        const int take = between(1, left);
        Size& part = split.arguments[between(0, mesh.axis_size(axis) - 1)];
        part = part + take;
        left -= take;
      }
    }
    layout.splits[dim].push_back(split);
  }
  if (one_in(2)) layout.order = permutation(shape.size());
  return layout;
}

Numbers owned_by_definition(const Layout& layout, int dim, int64_t extent,
                            const std::vector<int>& place) {
  Numbers owned(extent);
  std::ranges::iota(owned, 0);
  for (const Split& split : layout.splits[dim]) {
    const int axis = layout.mesh->axis(split.axis);
    const std::vector<int> owner = owners(split, std::ssize(owned), layout.mesh->axis_size(axis));
    Numbers kept;
    for (size_t i = 0; i < owned.size(); ++i) {
      if (owner[i] == place[axis]) kept.push_back(owned[i]);
    }
    owned = kept;
  }
  return owned;
}

}  // namespace meshfuse
