#include "access/operations.h"

#include <utility>

#include "ir/ops/reduce.h"
#include "scalar/promotion.h"

namespace meshfuse {

using enum Operation::Kind;

int OperationBuilder::add(Operation operation, const std::vector<Expr>& also_uses) {
  for (const std::vector<Expr>* exprs : {&also_uses, &std::as_const(operation.exprs)}) {
    for (const Expr& expr : *exprs) {
      for (const Atom* lookup : expr.atoms(AtomKind::Lookup)) {
        operation.lookups.push_back(check_id(trace_.lookups()[lookup->right.constant().value]));
      }
    }
  }
  operations.push_back(std::move(operation));
  return static_cast<int>(operations.size()) - 1;
}

int OperationBuilder::constant(DType type, const Number& number) {
  return add({.kind = Constant, .type = type, .number = number});
}

int OperationBuilder::holds(const Conditions& all) {
  return add({Condition, DType::Bool, {}, all});
}

int OperationBuilder::apply(const ScalarOp& op, const std::vector<int>& operands) {
  const DType type = op.rule == TypeRule::Ordinal ? DType::I32 : operations[operands[0]].type;
  return add({.kind = Compute, .type = type, .operands = operands, .op = &op});
}

int OperationBuilder::build(const Use::Source& source) {
  const auto known = built_.find({source.value, source.use});
  if (known != built_.end()) return known->second;
  const int id = compute(source);
  return built_[{source.value, source.use}] = id;
}

void OperationBuilder::store(const Use::Source& source, const Storage& storage) {
  int value = build(source);
  const Node& node = frame_.graph()[source.value];
  const Use& use = use_of(source);
  Reference reference = {source.value, node.type, false, use.index, {}, &storage};
  if (node.op->kind == OpKind::SegmentParts && use.sources.size() > 1) {
    reference.index = use.slots;
    reference.conditions = use.sources[1].when;
    value = apply(*node.op->scalar, {access(reference, {}), value});
  }
  reference.is_store = true;
  if (node.op->kind == OpKind::Update && !use.slots.empty()) {
    reference.index = use.slots;
    reference.conditions = use.sources[1].when;
    operations[access(reference, {value})].op = node.op->scalar;
    return;
  }
  const size_t peers = most_of(storage, [](const Piece& piece) { return piece.peers.size(); });
  do access(reference, {value});
  while (++reference.peer < peers);
}

// Addends that lie with several peers are combined as a reduction would combine them.
int OperationBuilder::load(const Node& node, Reference reference) {
  std::vector<int> addends = {access(reference, {})};
  while (++reference.peer < reference.storage->front().peers.size())
    addends.push_back(access(reference, {}));
  if (addends.size() == 1) return addends[0];
  const std::string& pending = frame_.graph()[node.operands[0]].layout.pending;
  const bool is_choice = pending == kPendingChoice;
  const DType type = is_choice ? node.type : arithmetic_type(node.type);
  int total = convert(addends[0], type);
  for (size_t k = 1; k < addends.size(); ++k) {
    const std::vector<int> pair = {total, convert(addends[k], type)};
    total = is_choice ? add({Merge, type, pair}) : apply(*find_op(pending).scalar, pair);
  }
  return convert(total, node.type);
}

int OperationBuilder::access(const Reference& reference, std::vector<int> operands) {
  std::vector<Expr> exprs = reference.index;
  exprs.append_range(reference.conditions);
  const int id =
      add({reference.is_store ? Store : Load, reference.type, std::move(operands)}, exprs);
  operations[id].which = static_cast<int>(references.size());
  references.push_back(reference);
  return id;
}

int OperationBuilder::compute(const Use::Source& source) {
  const Node& node = frame_.graph()[source.value];
  const Use& use = use_of(source);
  if (const auto stored = stored_.find(source.value); stored != stored_.end()) {
    // Conditions that no analysis could see through rule out every use of an empty value.
    if (frame_.elements(source.value) == 0) return constant(node.type);
    return load(node, {source.value, node.type, false, use.index, use.conditions, &stored->second});
  }
  if (node.op->kind == OpKind::Resize) return resize(node, use);
  std::vector<int> operands;
  for (const Use::Source& operand : use.sources) operands.push_back(build(operand));
  switch (node.op->kind) {
    case OpKind::Scalar: return scalar(source.value);
    case OpKind::Literal: {
      const bool named = !node.integers.empty() && node.integers[0][0].is_run_time();
      return add(
          {.kind = named ? Argument : Constant, .type = node.type, .number = literal_value(node)});
    }
    case OpKind::Reduce:
    case OpKind::ReduceParts: return reduction(source.value, use, operands);
    case OpKind::Addend: {
      // A choice, so that all ranks run one kernel.
      const int64_t holds_zeros = frame_.holds_zeros(source.value) ? 1 : 0;
      const int is_zero =
          convert(add({.kind = Argument, .type = DType::I32, .number = holds_zeros}), DType::Bool);
      const int zero = constant(node.type, round_to(node.type, kNoAddend));
      return add({Select, node.type, {is_zero, zero, operands[0]}});
    }
    case OpKind::OwnPart:
    case OpKind::Move:
    case OpKind::Reshape: return operands[0];
    case OpKind::Cast: return convert(operands[0], node.type);
    case OpKind::Where:
      operands = {operands[0], convert(operands[1], node.type), convert(operands[2], node.type)};
      return add({Select, node.type, operands});
    case OpKind::Iota: return add({Integer, node.type, {}, {use.number}});
    case OpKind::Random:
      return add({Random,
                  node.type,
                  {convert(operands[0], DType::I64)},
                  {use.number / 4, use.number % 4}});
    case OpKind::Update:
    case OpKind::SegmentParts:
    case OpKind::Lookup:
      if (!operands.empty()) check_id(source);
      if (operands.size() < 2) return constant(node.type);
      if (node.op->kind != OpKind::Lookup || use.sources[1].when.empty()) return operands[1];
      return add(
          {Select, node.type, {holds(use.sources[1].when), operands[1], constant(node.type)}});
    case OpKind::Matmul:
    case OpKind::Attention:
    case OpKind::Transform:
    case OpKind::Custom:
      return operands.empty() ? constant(node.type) : convert(operands[0], node.type);
    default: return elementwise(node, operands);
  }
}

int OperationBuilder::elementwise(const Node& node, std::vector<int> operands) {
  MF_ASSERT(node.op->scalar != nullptr);
  const DType type = arithmetic_type(node.common);
  for (size_t k = 0; k < operands.size(); ++k)
    operands[k] = convert(convert(operands[k], operand_type(node, frame_.graph(), k)), type);
  return convert(apply(*node.op->scalar, operands), node.type);
}

int OperationBuilder::reduction(ValueId value, const Use& use, std::vector<int> terms) {
  const Node& node = frame_.graph()[value];
  const ScalarOp* op = node.op->scalar;
  if (terms.empty()) return constant(node.type, identity_of(*op, node.type));
  if (use.over_axes) {
    Role role = Role::Along;
    for (const int dim : reduced_dims(node, frame_.graph())) {
      if (const int axis = reductions_.operand_axes.at(value)[dim]; axis != kNoAxis)
        role = reductions_.roles[axis];
    }
    return add(
        {Reduce, node.type, terms, {}, std::to_underlying(role), identity_of(*op, node.type), op});
  }
  for (size_t k = 1; k < terms.size(); ++k) terms[k] = apply(*op, {terms[k - 1], terms[k]});
  return terms.back();
}

int OperationBuilder::scalar(ValueId value) {
  const DType type = frame_.graph()[value].type;
  const auto part = [&](int64_t which) {
    return convert(add({Passed, is_floating(type) ? DType::F64 : DType::I64, {}, {}, value, which}),
                   type);
  };
  if (category_of(type) != Category::Complex) return part(0);
  return apply(find_scalar_op("complex"), {part(0), part(1)});
}

int OperationBuilder::resize(const Node& node, const Use& use) {
  if (use.sources.empty()) return constant(node.type);
  int value = convert(build(use.sources.back()), node.type);
  for (size_t k = use.sources.size() - 1; k-- > 0;) {
    const int taken = holds(use.sources[k].when);
    value = add({Select, node.type, {taken, convert(build(use.sources[k]), node.type), value}});
  }
  return value;
}

int OperationBuilder::check_id(const Use::Source& lookup) {
  const auto known = checked_.find({lookup.value, lookup.use});
  if (known != checked_.end()) return known->second;
  const Use& use = use_of(lookup);
  std::vector<Expr> exprs = {use.number.pool().constant(use.extent)};
  exprs.append_range(use.conditions);
  const int which = static_cast<int>(use.number.as_atom()->right.constant().value);
  const int id = convert(build(use.sources[0]), DType::I64);
  return checked_[{lookup.value, lookup.use}] =
             add({Lookup, DType::I64, {id}, exprs, which, lookup.value});
}

int OperationBuilder::convert(int id, DType type) {
  const Operation& operation = operations[id];
  if (operation.type == type) return id;
  if (operation.kind != Constant) return add({Cast, type, {id}});
  return constant(type, round_to(type, operation.number));
}

}  // namespace meshfuse
