#include "lower/lower.h"

#include <algorithm>
#include <array>
#include <utility>

#include "index/division.h"
#include "lower/accesses.h"
#include "lower/emitter.h"

namespace meshfuse {
namespace {

// An iteration of each of a stage's unrolled loops.
using Point = std::vector<int64_t>;

class StageLowering {
 public:
  StageLowering(const Body& body, const PlannedStage& planned, LoweredKernel& lowered,
                Emitter& emitter, bool& copies_pending)
      : body_(body),
        planned_(planned),
        lowered_(lowered),
        emitter_(emitter),
        copies_pending_(copies_pending) {
    Point extents;
    for (const UnrolledLoop& loop : planned.loops) extents.push_back(loop.extent);
    Point point(extents.size());
    do {
      points_.push_back(point);
    } while (advance(point, extents));
  }

  void copy(int access) {
    const PlannedAccess& planned = planned_.accesses.at(access);
    for (const Point& point : points_) {
      if (lane_of(planned.vector, point) != 0) continue;
      Substitution at = substitution(planned.vector, point);
      std::optional<Instruction> instruction = address(Opcode::Copy, access, at, /*shared=*/false);
      if (!instruction) continue;
      instruction->target = {
          true, {*planned.shared_array}, kNone, emitter_.emit(at(planned.target))};
      lowered_.kernel.append(std::move(*instruction), 0);
    }
    copies_pending_ = true;
  }

  void compute(const std::vector<int>& stores) {
    // Loads from global memory go first, so that they are all in flight together.
    for (const Point& point : points_) {
      for (const auto& [access, planned] : planned_.accesses) {
        if (!body_.accesses[access].is_store && !planned.shared_array) load(access, point);
      }
    }
    const std::vector<bool> needed = body_.needed_by(stores);
    std::vector<Register> values(body_.operations.size(), kNone);
    for (const Point& point : points_) {
      for (size_t id = 0; id < values.size(); ++id) {
        if (needed[id]) values[id] = operation(id, values, point);
      }
    }
  }

 private:
  static int64_t lane_of(const VectorAccess& vector, const Point& point) {
    return vector.loop ? point[*vector.loop] % vector.lanes : 0;
  }

  static Point first_lane(const VectorAccess& vector, Point point) {
    if (vector.loop) point[*vector.loop] -= lane_of(vector, point);
    return point;
  }

  Substitution substitution(const VectorAccess& vector, const Point& point) const {
    Substitution at;
    for (size_t i = 0; i < point.size(); ++i)
      at.set(planned_.loops[i].variable, body_.pool->constant(point[i]));
    if (vector.group)
      at.set(vector.group, body_.pool->constant(point[*vector.loop] / vector.lanes));
    return at;
  }

  int kernel_buffer(BufferId buffer, const Access& access) {
    std::vector<BufferId>& buffers = lowered_.buffers;
    const auto position = std::find(buffers.begin(), buffers.end(), buffer) - buffers.begin();
    if (position == std::ssize(buffers)) {
      buffers.push_back(buffer);
      lowered_.kernel.buffers.push_back({access.type});
    }
    lowered_.kernel.buffers[position].written |= access.is_store;
    return static_cast<int>(position);
  }

  // A memory instruction with its place and guards, unless it can never happen at this point.
  std::optional<Instruction> address(Opcode opcode, int access, Substitution& at, bool shared) {
    const PlannedAccess& planned = planned_.accesses.at(access);
    const VectorAccess& vector = planned.vector;
    std::vector<Expr> conditions;
    for (const Expr& condition : vector.conditions) {
      const Expr here = non_negative(at(condition));
      if (here.is(-1)) return std::nullopt;
      if (!here.is(0)) conditions.push_back(here);
    }
    const auto unproved = [&](const std::vector<Expr>& bounds, int64_t margin) {
      std::vector<Expr> left;
      for (const Expr& bound : bounds) {
        if (at(bound).range().low < margin) left.push_back(at(bound));
      }
      return emitter_.emit_joined(Opcode::Minimum, left);
    };
    const Access& global = body_.accesses[access];
    Instruction instruction = {opcode, global.type};
    instruction.width = vector.width;
    // Any negative one sets the sign bit.
    instruction.guard = emitter_.emit_joined(Opcode::BitOr, conditions);
    instruction.head = unproved(vector.heads, 0);
    instruction.tail = unproved(vector.tails, vector.width - 1);
    instruction.place = {shared, {}, kNone, emitter_.emit(at(vector.address))};
    if (shared) {
      instruction.place.buffers = {*planned.shared_array};
      return instruction;
    }
    for (const BufferId buffer : global.buffers)
      instruction.place.buffers.push_back(kernel_buffer(buffer, global));
    if (global.buffers.size() > 1) instruction.place.selector = emitter_.emit(global.selector);
    return instruction;
  }

  Register load(int access, const Point& point) {
    const PlannedAccess& planned = planned_.accesses.at(access);
    const VectorAccess& vector = planned.vector;
    const auto [entry, is_new] = loads_.try_emplace({access, first_lane(vector, point)}, kNone);
    if (is_new) {
      const bool shared = planned.shared_array.has_value();
      if (shared && std::exchange(copies_pending_, false))
        lowered_.kernel.append({Opcode::Barrier}, 0);
      Substitution at = substitution(vector, entry->first.second);
      if (std::optional<Instruction> instruction = address(Opcode::Load, access, at, shared)) {
        const auto [same, is_first] =
            distinct_loads_.try_emplace({access, instruction->place.address, instruction->guard,
                                         instruction->head, instruction->tail});
        if (is_first) same->second = lowered_.kernel.append(std::move(*instruction), vector.width);
        entry->second = same->second;
      }
    }
    if (entry->second == kNone) return emitter_.constant(body_.accesses[access].type, int64_t{0});
    return entry->second + static_cast<Register>(vector.width > 1 ? lane_of(vector, point) : 0);
  }

  // Holds the value until the last lane of its vector comes.
  void store(int access, const Point& point, Register value) {
    const VectorAccess& vector = planned_.accesses.at(access).vector;
    const auto entry = stores_.try_emplace({access, first_lane(vector, point)}).first;
    entry->second.push_back(value);
    if (std::ssize(entry->second) < vector.lanes) return;
    Substitution at = substitution(vector, entry->first.second);
    if (std::optional<Instruction> instruction =
            address(Opcode::Store, access, at, /*shared=*/false)) {
      instruction->operands = entry->second;
      lowered_.kernel.append(std::move(*instruction), 0);
    }
    stores_.erase(entry);
  }

  Register operation(size_t id, const std::vector<Register>& values, const Point& point) {
    using enum Operation::Kind;
    const Operation& operation = body_.operations[id];
    std::vector<Register> operands;
    for (const int operand : operation.operands) operands.push_back(values[operand]);
    switch (operation.kind) {
      case Load: return load(operation.access, point);
      case Store: store(operation.access, point, operands[0]); return kNone;
      case Constant: return emitter_.constant(operation.type, operation.number);
      case Argument:
        return values[id] != kNone
                   ? values[id]
                   : emitter_.argument(operation.type, std::get<int64_t>(operation.number));
      case Cast: return emitter_.emit({Opcode::Cast, operation.type, kNone, operands});
      case Select: return emitter_.emit({Opcode::Select, operation.type, kNone, operands});
      case Compute: break;
    }
    return emitter_.emit({Opcode::Compute, operation.type, kNone, operands, {}, 0, operation.op});
  }

  const Body& body_;
  const PlannedStage& planned_;
  LoweredKernel& lowered_;
  Emitter& emitter_;
  bool& copies_pending_;
  std::vector<Point> points_;
  // By access and the point of the vector's first lane.
  std::map<std::pair<int, Point>, Register> loads_;
  std::map<std::pair<int, Point>, std::vector<Register>> stores_;
  std::map<std::array<int, 5>, Register> distinct_loads_;
};

}  // namespace

LoweredKernel lower(const Body& body, const Schedule& schedule) {
  LoweredKernel lowered;
  const LoopDomain& first = schedule.stages[0].loop;
  Emitter emitter(lowered, body.table, first.count(Binding::Block),
                  static_cast<int>(first.count(Binding::Thread).constant().value));
  const std::vector<PlannedStage> planned =
      plan_accesses(body, schedule, emitter.block(), emitter.thread(), lowered.kernel);
  lowered.kernel.resident_blocks = schedule.resident_blocks;
  bool copies_pending = false;
  for (size_t i = 0; i < planned.size(); ++i) {
    const Stage& stage = schedule.stages[i];
    StageLowering lowering(body, planned[i], lowered, emitter, copies_pending);
    if (stage.tile) {
      lowering.copy(stage.accesses[0]);
    } else {
      lowering.compute(stage.accesses);
    }
    for (const auto& [access, plan] : planned[i].accesses) {
      if (plan.shared_array && !stage.tile) continue;
      int& width =
          lowered.widths.try_emplace(body.accesses[access].value, plan.vector.width).first->second;
      width = std::min(width, plan.vector.width);
      lowered.guards += plan.vector.guards();
    }
  }
  emitter.finish();
  return lowered;
}

}  // namespace meshfuse
