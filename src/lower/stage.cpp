#include "lower/stage.h"

#include <algorithm>
#include <utility>

namespace meshfuse {

StageLowering::StageLowering(const Body& body, const PlannedStage& planned, LoweredKernel& lowered,
                             Emitter& emitter, bool& copies_pending)
    : body_(body),
      planned_(planned),
      lowered_(lowered),
      emitter_(emitter),
      copies_pending_(copies_pending),
      steps_(planned.nest.loops.size()) {
  for (size_t loop = steps_.size(); loop-- > 0;)
    steps_[loop] = std::exchange(points_, points_ * planned.nest.loops[loop].extent);
  known_.values.resize(points_ * body.operations.size(), kNone);
}

void StageLowering::copy(int access) {
  const PlannedAccess& planned = planned_.accesses.at(access);
  if (planned.vector.shift) return copy_through_registers(access);
  for (Point point = 0; point < points_; ++point) {
    if (lane_of(planned.vector, point) != 0) continue;
    Substitution at = substitution(body_.operation_of(access), point, &planned.vector);
    std::optional<Instruction> instruction = address(Opcode::Copy, access, at);
    if (!instruction) continue;
    instruction->target = {true, {*planned.shared_array}, kNone, emitter_.emit(at(planned.target))};
    lowered_.kernel.append(std::move(*instruction), 0);
  }
  copies_pending_ = true;
}

// For vectors that must be realigned. Their lanes are the innermost loop.
void StageLowering::copy_through_registers(int access) {
  const PlannedAccess& planned = planned_.accesses.at(access);
  const int operation = body_.operation_of(access);
  for (Point point = 0; point < points_; ++point) value(operation, point);
  for (Point first = 0; first < points_; first += planned.vector.lanes) {
    Substitution at = substitution(operation, first, &planned.vector);
    const std::optional<Register> happens = guard(planned.vector.conditions, at);
    if (!happens) continue;
    Instruction store = {Opcode::Store, body_.accesses[access].type};
    store.width = planned.vector.lanes;
    for (const int lane : sequence(store.width))
      store.operands.push_back(value(operation, first + lane));
    store.place = {true, {*planned.shared_array}, kNone, emitter_.emit(at(planned.target))};
    store.guard = *happens;
    lowered_.kernel.append(std::move(store), 0);
  }
  copies_pending_ = true;
}

void StageLowering::prefetch(int access, Expr round, Expr rounds) {
  const VectorAccess& vector = planned_.accesses.at(access).vector;
  for (Point point = 0; point < points_; point += lanes_along()) {
    Substitution at = substitution(std::nullopt, point, &vector);
    at.set(round, round + 1);
    if (auto instruction = address(Opcode::Prefetch, access, at, 0, {rounds - round - 1}))
      lowered_.kernel.append(std::move(*instruction), 0);
  }
}

void StageLowering::compute() {
  // Loads from global memory go first, so that they are all in flight together.
  for (const auto& [access, planned] : planned_.accesses) {
    if (body_.accesses[access].is_store || planned.shared_array) continue;
    const int operation = body_.operation_of(access);
    for (Point point = 0; point < points_; ++point) value(operation, point);
  }
  for (Point point = 0; point < points_; ++point) {
    for (const int id : sequence(planned_.needed.size())) {
      if (planned_.needed[id]) value(id, point);
    }
  }
}

StageLowering::Point StageLowering::first_over(Role role, Point point) const {
  for (const int loop : sequence(steps_.size())) {
    if (planned_.nest.loop_roles[loop] == role) point -= iteration(loop, point) * steps_[loop];
  }
  return point;
}

std::optional<Register> StageLowering::inside(Role role, Point point) {
  Substitution at = substitution(std::nullopt, point);
  return guard(planned_.nest.conditions[role], at);
}

int64_t StageLowering::lanes_along() const {
  const LoopNest& nest = planned_.nest;
  return !nest.loops.empty() && nest.loop_roles.back() == Role::Along ? nest.loops.back().extent
                                                                      : 1;
}

std::pair<Register, Register> StageLowering::vector_inside(Point first) {
  const UnrolledLoop& lanes = planned_.nest.loops.back();
  Conditions all;
  Conditions any;
  for (const Expr& condition : planned_.nest.conditions.along) {
    const Int slope = condition.coefficient(lanes.variable);
    const Expr at_first = condition - lanes.variable * slope;
    if (at_first.depends_on(lanes.variable)) return {kNone, kNone};
    (slope.value > 0 ? all : any).push_back(at_first);
    (slope.value > 0 ? any : all).push_back(at_first + slope * (lanes.extent - 1));
  }
  Substitution at = substitution(std::nullopt, first);
  const std::optional<Register> whole = guard(all, at);
  return whole ? std::pair(*whole, *guard(any, at)) : std::pair(kNone, kNone);
}

int StageLowering::guards_over(Role role) const {
  Conditions left;
  for (const Expr& condition : planned_.nest.conditions[role]) require(left, condition);
  return static_cast<int>(left.size());
}

void StageLowering::set_value(int operation, Point point, Register value) {
  known_.values[point * std::ssize(body_.operations) + operation] = value;
}

// Gives the loops their iterations, and the lookups that an operation uses their registers.
Substitution StageLowering::substitution(std::optional<int> operation, Point point,
                                         const VectorAccess* vector) {
  Substitution at;
  for (const int loop : sequence(steps_.size()))
    at.set(planned_.nest.loops[loop].variable, body_.pool->constant(iteration(loop, point)));
  if (vector != nullptr && vector->group)
    at.set(vector->group, body_.pool->constant(iteration(*vector->loop, point) / vector->lanes));
  if (!operation) return at;
  for (const int id : body_.operations[*operation].lookups) {
    if (!planned_.needed[id]) continue;
    const Operation& lookup = body_.operations[id];
    at.set_lookup(lookup.which,
                  emitter_.variable(value(id, point), {-1, lookup.exprs[0].range().high - 1}));
  }
  return at;
}

// None if the conditions cannot hold, and kNone if they always do.
std::optional<Register> StageLowering::guard(const Conditions& conditions, Substitution& at) {
  Conditions left;
  for (const Expr& condition : conditions) {
    if (!require(left, at(condition))) return std::nullopt;
  }
  // Any negative one sets the sign bit.
  return emitter_.emit_joined(Opcode::BitOr, left);
}

// A memory instruction with its place and guards, unless it can never happen at this point.
std::optional<Instruction> StageLowering::address(Opcode opcode, int access, Substitution& at,
                                                  int64_t vectors_ahead, Conditions conditions) {
  const PlannedAccess& planned = planned_.accesses.at(access);
  const VectorAccess& vector = planned.vector;
  const int64_t ahead = vectors_ahead * vector.width;
  conditions.append_range(vector.conditions);
  if (vector.shift && vectors_ahead > 0) conditions.push_back(vector.shift - 1);
  // A bound that falls between vectors is a plain condition.
  const auto unproved = [&](const std::vector<Expr>& bounds, int64_t offset, int64_t margin) {
    std::vector<Expr> left;
    for (const Expr& bound : bounds) {
      const Expr room = at(bound + (offset - margin));
      if (room.known_divisor() % vector.width == 0) {
        conditions.push_back(bound + (offset - margin));
      } else if (room.range().low < 0) {
        left.push_back(room + margin);
      }
    }
    return left;
  };
  const std::vector<Expr> heads = unproved(vector.heads, ahead, 0);
  const std::vector<Expr> tails = unproved(vector.tails, -ahead, vector.width - 1);
  const std::optional<Register> happens = guard(conditions, at);
  if (!happens) return std::nullopt;
  const Access& global = body_.accesses[access];
  Instruction instruction = {opcode, global.type};
  instruction.width = vector.width;
  instruction.guard = *happens;
  instruction.head = emitter_.emit_joined(Opcode::Minimum, heads);
  instruction.tail = emitter_.emit_joined(Opcode::Minimum, tails);
  const Expr where = at(vector.address) + ahead;
  if (planned.reads_shared()) {
    instruction.place = {true, {*planned.shared_array}, kNone, emitter_.emit(where)};
  } else if (global.is_in_window) {
    instruction.place = emitter_.in_window(global, where);
  } else {
    instruction.place.address = emitter_.emit(where);
    for (const BufferId buffer : global.buffers)
      instruction.place.buffers.push_back(lowered_.buffer_for(buffer, global));
    if (global.buffers.size() > 1) instruction.place.selector = emitter_.emit(global.selector);
  }
  return instruction;
}

std::vector<Register> StageLowering::load_vector(int access, Substitution& at,
                                                 int64_t vectors_ahead) {
  std::vector<Register> elements(planned_.accesses.at(access).vector.width);
  std::optional<Instruction> instruction = address(Opcode::Load, access, at, vectors_ahead);
  if (!instruction) {
    std::ranges::fill(elements, emitter_.constant(body_.accesses[access].type, int64_t{0}));
    return elements;
  }
  const auto [same, is_first] = known_.distinct_loads.try_emplace(
      {instruction->place.shared ? std::vector{-1 - access} : instruction->place.buffers,
       instruction->place.selector, instruction->width, instruction->place.address,
       instruction->guard, instruction->head, instruction->tail});
  if (is_first)
    same->second =
        lowered_.kernel.append(std::move(*instruction), static_cast<int>(elements.size()));
  std::ranges::iota(elements, same->second);
  return elements;
}

Register StageLowering::load(int operation, Point point) {
  const int access = body_.operations[operation].which;
  const PlannedAccess& planned = planned_.accesses.at(access);
  const VectorAccess& vector = planned.vector;
  std::vector<Register>& elements = known_.vectors[{access, first_lane(vector, point)}];
  if (elements.empty()) {
    if (planned.reads_shared() && std::exchange(copies_pending_, false))
      lowered_.kernel.append({Opcode::Barrier}, 0);
    Substitution at = substitution(operation, first_lane(vector, point), &vector);
    elements = load_vector(access, at, 0);
    if (vector.shift) {
      elements.append_range(load_vector(access, at, 1));
      const Expr shift = at(vector.shift);
      if (shift.is_constant() && !shift.constant().run_time) {
        elements.erase(elements.begin(), elements.begin() + shift.constant().value);
      } else {
        Instruction realign = {Opcode::Realign, body_.accesses[access].type, elements};
        realign.operands.push_back(emitter_.emit(shift));
        realign.width = vector.width;
        std::ranges::iota(elements, lowered_.kernel.append(std::move(realign), vector.width));
      }
      elements.resize(vector.width);
    }
    if (!vector.offsets.empty()) {
      elements.clear();
      for (const int64_t offset : vector.offsets)
        elements.push_back(load_vector(access, at, offset / vector.width)[offset % vector.width]);
    }
    if (vector.reversed) std::ranges::reverse(elements);
  }
  return elements[vector.width > 1 ? lane_of(vector, point) : 0];
}

// Holds the value until the last lane of its vector comes.
void StageLowering::store(int operation, Point point, Register stored) {
  const int access = body_.operations[operation].which;
  const VectorAccess& vector = planned_.accesses.at(access).vector;
  std::vector<Register>& elements = known_.vectors[{access, first_lane(vector, point)}];
  elements.insert(vector.reversed ? elements.begin() : elements.end(), stored);
  if (std::ssize(elements) < vector.lanes) return;
  const Point first = first_lane(vector, point);
  const bool in_pairs = vector.group && vector.group.range().high % 2 == 1 && !body_.scatters &&
                        lowered_.kernel.threads % kWarpSize == 0 &&
                        vector.width * size_of(body_.accesses[access].type) == kVectorBytes;
  if (!in_pairs) {
    Substitution at = substitution(operation, first, &vector);
    store_vector(access, elements, at);
  } else if (iteration(*vector.loop, point) / vector.lanes % 2 == 1) {
    const Point earlier = first - vector.lanes * steps_[*vector.loop];
    store_pair(operation, earlier, known_.vectors.at({access, earlier}), elements);
  }
}

void StageLowering::store_vector(int access, const std::vector<Register>& elements,
                                 Substitution& at) {
  if (std::optional<Instruction> instruction = address(Opcode::Store, access, at)) {
    instruction->operands = elements;
    instruction->op = body_.operations[body_.operation_of(access)].op;
    lowered_.kernel.append(std::move(*instruction), 0);
  }
}

// A thread that holds two vectors in a row would write half sectors with each, which is slow. So it
// trades one with its neighbour, and the two write first one's pair and then the other's.
void StageLowering::store_pair(int operation, Point first, const std::vector<Register>& a,
                               const std::vector<Register>& b) {
  const int access = body_.operations[operation].which;
  const VectorAccess& vector = planned_.accesses.at(access).vector;
  const DType type = body_.accesses[access].type;
  const Expr side = emitter_.thread() % 2;
  const Register is_odd = emitter_.holds(emitter_.emit(side - 1));
  const auto choose = [&](Register odd, Register even) {
    return emitter_.emit({Opcode::Select, type, {is_odd, odd, even}});
  };
  std::vector<Register> vectors[2];
  for (size_t k = 0; k < a.size(); ++k) {
    const Register traded = emitter_.shuffled(choose(a[k], b[k]), 1);
    vectors[0].push_back(choose(traded, a[k]));
    vectors[1].push_back(choose(b[k], traded));
  }
  for (const int owner : {0, 1}) {
    Substitution at = substitution(operation, first);
    at.set(vector.group, side + iteration(*vector.loop, first) / vector.lanes);
    at.set(emitter_.thread(), emitter_.thread() / 2 * 2 + owner);
    store_vector(access, vectors[owner], at);
  }
}

Register StageLowering::look_up(int operation, Point point, Register id) {
  const Operation& lookup = body_.operations[operation];
  const std::vector<Expr>& exprs = planned_.exprs.at(operation);
  const Range range = {-1, exprs[0].range().high - 1};
  const Register position =
      emitter_.emit({Opcode::Wrap, index_type(range), {id, emitter_.emit(exprs[0])}});
  Substitution at = substitution(operation, point);
  Conditions bad = planned_.conditions_for(body_, operation);
  bad.insert(bad.end(), exprs.begin() + 1, exprs.end());
  bad.push_back(emitter_.variable(position, range) * -1 - 1);
  const std::optional<Register> happens = guard(bad, at);
  if (happens && known_.reports.emplace(*happens, id).second) {
    lowered_.site_slots.push_back({lowered_.arguments.size(),
                                   static_cast<ValueId>(std::get<int64_t>(lookup.number)),
                                   range.high + 1});
    Instruction report = {Opcode::Report, DType::I64, {emitter_.argument(DType::I32, 0), id}};
    report.guard = *happens;
    lowered_.kernel.append(std::move(report), 0);
  }
  return position;
}

Register StageLowering::value(int operation, Point point) {
  Register& known = known_.values[point * std::ssize(body_.operations) + operation];
  if (known == kNone) known = emit(operation, point);
  return known;
}

Register StageLowering::emit(int id, Point point) {
  using enum Operation::Kind;
  const Operation& operation = body_.operations[id];
  const DType type = operation.type;
  MF_ASSERT(operation.kind != Reduce);
  std::vector<Register> operands;
  for (const int operand : operation.operands) operands.push_back(value(operand, point));
  switch (operation.kind) {
    case Load: return load(id, point);
    case Store: store(id, point, operands[0]); return operands[0];
    case Constant: return emitter_.constant(type, operation.number);
    case Argument:
      return point > 0 ? value(id, 0)
                       : emitter_.argument(type, std::get<int64_t>(operation.number));
    case Passed:
      if (point > 0) return value(id, 0);
      lowered_.scalar_slots.push_back(
          {lowered_.arguments.size(), operation.which, std::get<int64_t>(operation.number) == 1});
      return emitter_.argument(type, 0);
    case Cast: return emitter_.emit({Opcode::Cast, type, operands});
    case Compute: return emitter_.emit({Opcode::Compute, type, operands, operation.op});
    case Select: return emitter_.emit({Opcode::Select, type, operands});
    case Merge: return emitter_.emit({Opcode::Merge, type, operands});
    case Lookup: return look_up(id, point, operands[0]);
    default: break;
  }
  Substitution at = substitution(id, point);
  const std::vector<Expr> exprs = operation.exprs.empty() ? operation.exprs : planned_.exprs.at(id);
  if (operation.kind == Condition) {
    const std::optional<Register> holds = guard(exprs, at);
    return holds ? emitter_.holds(*holds) : emitter_.constant(type, int64_t{0});
  }
  for (const Expr& expr : exprs) operands.push_back(emitter_.emit(at(expr)));
  return emitter_.emit({operation.kind == Random ? Opcode::Philox : Opcode::Cast, type, operands});
}

}  // namespace meshfuse
