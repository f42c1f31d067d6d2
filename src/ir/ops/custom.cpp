#include "ir/ops/family.h"
#include "ir/ops/halo.h"
#include "ir/ops/library_nodes.h"

namespace meshfuse {
namespace {

constexpr char kWhole = '_';

std::vector<std::string> read_rule(std::string rule, size_t operands) {
  const std::string given = rule;
  std::erase(rule, ' ');
  const size_t arrow = rule.find("->");
  MF_USER_CHECK(arrow != std::string::npos, "sharding rule \"{}\" has no ->", given);
  MF_USER_CHECK(std::count(rule.begin(), rule.begin() + arrow, ',') + size_t{1} == operands &&
                    rule.find(',', arrow) == std::string::npos,
                "sharding rule \"{}\" is not for {} operand(s) and one result", given, operands);
  std::vector<std::string> letters(1);
  for (const char letter : rule.replace(arrow, 2, ",")) {
    if (letter == ',') {
      letters.emplace_back();
      continue;
    }
    MF_USER_CHECK(
        letter == kWhole || (std::isalpha(static_cast<unsigned char>(letter)) != 0 &&
                             letters.back().find(letter) == std::string::npos),
        "sharding rule \"{}\" must have different letters, or _, for a tensor's dimensions", given);
    letters.back() += letter;
  }
  return letters;
}

// The result's letters are the first factors, and the others follow by their codes.
Factors custom_factors(const Node& node, const Graph& /*graph*/, size_t operand) {
  const std::vector<std::string>& letters = custom_row(node).letters;
  Factors factors;
  for (const char letter : letters[operand]) {
    const size_t dim = std::min(letters.back().find(letter), letters.back().size() + letter);
    factors.push_back(letter == kWhole ? std::nullopt : std::optional<int>(dim));
  }
  return factors;
}

void infer_custom(Node& node, const Graph& graph) {
  const CustomRow& row = custom_row(node);
  std::map<char, Size> sizes;
  const auto note = [&](const std::string& letters, const std::vector<Size>& shape) {
    MF_USER_CHECK(letters.size() == shape.size(), "the rule \"{}\" does not suit shape {}", letters,
                  bracketed(shape));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const Size& known = sizes.emplace(letters[dim], shape[dim]).first->second;
      MF_USER_CHECK(letters[dim] == kWhole || may_be_equal(known, shape[dim]),
                    "{} stands for both {} and {}", letters[dim], known.to_string(),
                    shape[dim].to_string());
    }
  };
  std::vector<CustomOp::Signature> operands;
  for (const ValueId id : node.operands) {
    note(row.letters[operands.size()], graph[id].shape);
    operands.push_back({graph[id].type, graph[id].shape});
  }
  CustomOp::Signature result = {operands[0].type, {}};
  size_t whole = std::string::npos;
  for (const char letter : row.definition.result ? "" : row.letters.back()) {
    if (letter == kWhole) whole = row.letters[0].find(kWhole, whole + 1);
    MF_USER_CHECK(letter == kWhole ? whole != std::string::npos : sizes.contains(letter),
                  "no operand gives the size of the result's {}, so it needs a shape rule", letter);
    result.shape.push_back(letter == kWhole ? operands[0].shape[whole] : sizes[letter]);
  }
  if (row.definition.result) result = row.definition.result(operands);
  note(row.letters.back(), result.shape);
  std::tie(node.type, node.shape) = std::tie(result.type, result.shape);
}

CustomCall::Share whole_share(const Array& array) {
  const Shape& shape = array.shape();
  const std::vector<int64_t> zeros(shape.size());
  return {array.data(), array.type(), shape, {shape.begin(), shape.end()}, row_major_strides(shape),
          zeros,        zeros};
}

// A copy of the array, whose share is `share`, with zeros in the cells that the update leaves.
Array with_halo(const Array& array, const HaloUpdate& update, CustomCall::Share& share) {
  update.check_widths();
  Shape widths = values_of(update.widths);
  widths.resize(array.shape().size());
  Shape outer = array.shape();
  for (size_t dim = 0; dim < outer.size(); ++dim) outer[dim] += 2 * widths[dim];
  Array wider(array.type(), outer);
  for_each_element(outer, {}, [&](int64_t position, const Offsets& /*at*/) {
    const std::vector<int64_t> index = unravel<int64_t>(position, outer);
    int64_t source = 0;
    for (const int dim : sequence(outer.size())) {
      const int64_t extent = array.shape()[dim];
      int64_t at = index[dim] - widths[dim];
      if (update.dims.contains(dim) && update.dims.at(dim) && extent > 0)
        at = floor_mod(at, extent);
      if (at < 0 || at >= extent) return wider.set(position, 0);
      source = source * extent + at;
    }
    convert_element(array, source, wider, position);
  });
  share.halo = widths;
  share.strides = row_major_strides(outer);
  share.data = element_at(
      wider, std::inner_product(widths.begin(), widths.end(), share.strides.begin(), int64_t{0}));
  return wider;
}

void evaluate_custom(const Node& node, const Graph& graph, const std::vector<Array>& operands,
                     const Array& result) {
  const CustomOp& definition = custom_row(node).definition;
  MF_USER_CHECK(definition.on_host, "{}: the reference evaluator needs on_host", node.op->name);
  if (result.elements() == 0) return;
  CustomCall call = {{}, whole_share(result)};
  std::vector<Array> kept;
  for (size_t k = 0; k < operands.size(); ++k) {
    CustomCall::Share& share = call.operands.emplace_back(whole_share(operands[k]));
    if (const std::optional<HaloUpdate> update = halo_update_of(node.operands[k], graph))
      kept.push_back(with_halo(operands[k], *update, share));
  }
  const std::shared_ptr<std::byte> workspace =
      allocate_host(definition.workspace_bytes ? definition.workspace_bytes(call) : 0);
  call.workspace = workspace.get();
  definition.on_host(call);
}

}  // namespace

Value custom_call(const CustomOp& op, const std::vector<Value>& operands) {
  check_name("a custom op", op.name);
  const auto row = std::make_shared<CustomRow>();
  row->own_name = "custom_" + op.name;
  static_cast<Op&>(*row) = {row->own_name, OpKind::Custom, {{"operands", Parameter::Kind::Tensors}},
                            infer_custom,  custom_factors, evaluate_custom};
  row->definition = op;
  in_context(row->own_name, [&] {
    MF_USER_CHECK(!operands.empty(), "it needs an operand");
    MF_USER_CHECK(op.on_gpu || op.on_host, "it needs on_gpu or on_host");
    row->letters = read_rule(op.sharding, operands.size());
  });
  const std::shared_ptr<Graph>& graph = operands[0].graph();
  Value result = add_node(graph, *row, {{operands.begin(), operands.end()}});
  graph->nodes[result.id()].own_op = row;
  return result;
}

}  // namespace meshfuse
