#include "lower/accesses.h"

#include <algorithm>

#include "lower/shared_layout.h"

namespace meshfuse {
namespace {

void wrap_if_far(Expr& index, int64_t extent, int64_t step_bytes) {
  const int64_t spare = index.range().high - index.range().low + 1 - extent;
  if (3 * spare > extent && spare * step_bytes > kMostSpareBytes) index = index % extent;
}

class AccessPlanner {
 public:
  AccessPlanner(const Body& body, const Schedule& schedule, const Position& position,
                Kernel& kernel)
      : body_(body), schedule_(schedule), position_(position), kernel_(kernel) {
    const std::vector<Dependence> dependences = dependences_of(body);
    std::vector<int> tiled;
    for (const Stage& stage : schedule.stages) {
      PlannedStage& planned = planned_.emplace_back(PlannedStage{
          stage.loop.nest(position), dependences, body.needed_by(stage.accesses, tiled)});
      if (stage.tile) tiled.push_back(stage.accesses[0]);
      const LoopNest& nest = planned.nest;
      std::vector<int>& used = used_.emplace_back();
      for (const int id : sequence(body.operations.size())) {
        if (!planned.needed[id]) continue;
        if (body.operations[id].is_access()) used.push_back(body.operations[id].which);
        for (const Expr& expr : body.operations[id].exprs)
          planned.exprs[id].push_back(stage.loop.at(expr, nest.indices));
      }
    }
  }

  std::vector<PlannedStage> run() {
    for (size_t stage = 0; stage < planned_.size(); ++stage) {
      for (const int access : used_[stage]) {
        if (!planned_[stage].accesses.contains(access))
          planned_[stage].accesses[access] = {plan_global(stage, access)};
      }
      if (schedule_.stages[stage].tile) {
        plan_tile(stage);
      } else if (schedule_.stages[stage].copies(body_)) {
        for (const int load : schedule_.stages[stage].accesses) plan_slots(stage, load);
      }
    }
    return std::move(planned_);
  }

 private:
  std::pair<Expr, Expr> bounds_of(size_t stage, int access) const {
    const LoopDomain& loop = schedule_.stages[stage].loop;
    const std::vector<Expr>& indices = planned_[stage].nest.indices;
    return {loop.at(body_.accesses[access].lowest, indices),
            loop.at(body_.accesses[access].highest, indices)};
  }

  Conditions own_conditions(size_t stage, int access) const {
    return mapped(body_.accesses[access].conditions, [&](Expr condition) {
      return schedule_.stages[stage].loop.at(condition, planned_[stage].nest.indices);
    });
  }

  VectorAccess plan_global(size_t position, int id) const {
    using enum ScalarAccess::Kind;
    const Stage& stage = schedule_.stages[position];
    const LoopNest& nest = planned_[position].nest;
    const Access& access = body_.accesses[id];
    const bool copied = stage.copies(body_) && contains(stage.accesses, id);
    const int operation = body_.operation_of(id);
    ScalarAccess scalar = {copied            ? Plain
                           : access.is_store ? Reversible
                                             : Load,
                           size_of(access.type), stage.loop.at(access.address, nest.indices),
                           planned_[position].conditions_for(body_, operation)};
    scalar.conditions.append_range(own_conditions(position, id));
    const auto [lowest, highest] = bounds_of(position, id);
    const ScalarAccess through_registers = {
        Load, scalar.element_bytes, scalar.address, scalar.conditions, lowest, highest};
    if (scalar.kind == Load && !schedule_.exact_vectors) scalar = through_registers;
    VectorAccess vector = vectorize(scalar, nest.loops);
    if (copied && stage.tile && vector.width == 1 && !access.conditions.empty() &&
        !nest.loops.empty() && nest.loops.back().is_vector) {
      // A tile may hold more than is needed, so the buffer's bounds can stand in for conditions.
      std::erase_if(scalar.conditions, [&](Expr condition) {
        return condition.depends_on(nest.loops.back().variable);
      });
      scalar.conditions.insert(scalar.conditions.end(),
                               {scalar.address - lowest, highest - scalar.address});
      if (VectorAccess wider = vectorize(scalar, nest.loops); wider.width > 1) vector = wider;
    }
    if (copied && vector.width * scalar.element_bytes <= 4) {
      const VectorAccess loaded = vectorize(through_registers, nest.loops);
      if (loaded.shift) vector = loaded;
    }
    if (vector.first_may_idle && !ids_serve_all_lanes(planned_[position], id, vector)) {
      vector = vectorize(scalar, {});
      vector.limit = "its ids are not read for whole vectors";
    }
    if (schedule_.exact_vectors && !nest.loops.empty() &&
        planned_[position].dependences[operation].varies(nest.loop_roles.back()) &&
        !planned_[position].dependences[operation].follows_columns)
      check_whole_vectors(access, scalar, vector, nest.loops);
    return vector;
  }

  // A vector takes its ids from its first iteration, so they must be read whenever any lane is
  // needed.
  bool ids_serve_all_lanes(const PlannedStage& planned, int access,
                           const VectorAccess& vector) const {
    if (body_.accesses[access].is_store) return true;
    const std::vector<bool> needed = body_.needed_by({access});
    for (size_t id = 0; id < needed.size(); ++id) {
      const Operation& operation = body_.operations[id];
      if (!needed[id] || !operation.is_access() || operation.which == access) continue;
      const VectorAccess& ids = planned.accesses.at(operation.which).vector;
      if (ids.loop != vector.loop || ids.width > 1 || ids.lanes < vector.lanes) return false;
    }
    return true;
  }

  static void check_whole_vectors(const Access& access, const ScalarAccess& scalar,
                                  const VectorAccess& vector,
                                  const std::vector<UnrolledLoop>& loops) {
    if (!loops.back().is_vector) return;
    const UnrolledLoop& loop = loops.back();
    Substitution next;
    next.set(loop.variable, scalar.address.pool().constant(1));
    const Evaluation origin;
    // A load that does not run along the vector is read by element, but a store must.
    if (!access.is_store && std::abs(origin(next(scalar.address)) - origin(scalar.address)) != 1)
      return;
    const bool whole =
        vector.width == std::min<int64_t>(loop.extent, kVectorBytes / scalar.element_bytes);
    if (whole && vector.heads.empty() && vector.tails.empty()) return;
    throw VectorRefusal(access.value,
                        formatted("vectors of {}: {}", loop.extent,
                                  whole ? "a size or a condition ends within a vector"
                                  : loop.extent % (2 * vector.width) != 0
                                      ? "the size is no power of two"
                                      : vector.limit + ", being " + scalar.address.to_string()));
  }

  VectorAccess plan_shared(Expr address, DType type, size_t stage,
                           const Conditions& conditions = {}) const {
    return vectorize({ScalarAccess::Kind::Load, size_of(type), address, conditions},
                     planned_[stage].nest.loops);
  }

  // Threads past the edge of a tile read it unguarded and drop what they get, so the array reaches
  // as far as any address can. Those that would reach far past it wrap around.
  void plan_tile(size_t producer) {
    const Stage& stage = schedule_.stages[producer];
    const auto [row, column] = *stage.tile;
    const int load = stage.accesses[0];
    const DType type = body_.accesses[load].type;
    const int64_t vector = kVectorBytes / size_of(type);
    const int64_t columns = stage.loop.extent(column).range().high;
    const int64_t rows = stage.loop.extent(row).range().high;
    PlannedAccess& copy = planned_[producer].accesses.at(load);

    std::vector<size_t> stages = {producer};
    std::vector<TileUse> uses = {{planned_[producer].nest.indices[row],
                                  planned_[producer].nest.indices[column], copy.vector.width}};
    for (size_t consumer = producer + 1; consumer < planned_.size(); ++consumer) {
      if (!contains(used_[consumer], load)) continue;
      std::vector<Expr> at =
          stage.loop.follow(planned_[consumer].nest, schedule_.shared_axes, std::max(row, column));
      const int64_t pitch = round_up(columns, vector);
      wrap_if_far(at[row], rows, pitch * size_of(type));
      wrap_if_far(at[column], pitch, size_of(type));
      const Expr unpadded = SharedLayout{pitch}.address(at[row], at[column]);
      stages.push_back(consumer);
      uses.push_back({at[row], at[column], plan_shared(unpadded, type, consumer).width});
    }
    const SharedLayout layout =
        choose_shared_layout(columns, size_of(type), uses, position_.thread);

    Range reach = {0, layout.address(rows - 1, round_up(columns, vector) - 1)};
    for (size_t i = 1; i < uses.size(); ++i) {
      const Range range = layout.address(uses[i].row, uses[i].column).range();
      reach = {std::min(reach.low, range.low), std::max(reach.high, range.high)};
    }
    const int64_t start = round_up(-reach.low, kSharedAlignment / size_of(type));
    const int array = kernel_.add_shared(type, start + reach.high + 1);
    for (size_t i = 1; i < uses.size(); ++i) {
      const Expr address = layout.address(uses[i].row, uses[i].column) + start;
      planned_[stages[i]].accesses[load] = {plan_shared(address, type, stages[i]), array};
    }
    copy.shared_array = array;
    copy.target = layout.address(uses[0].row, uses[0].column) + start;
    // A copy may take more than it needs, so only the ends of its buffer cut a vector.
    if (copy.vector.shift || (copy.vector.heads.empty() && copy.vector.tails.empty())) return;
    copy.vector.widen_to_all_lanes();
    const auto [lowest, highest] = bounds_of(producer, load);
    copy.vector.keep_within(lowest, highest);
  }

  // Each of a thread's vectors gets a slot, beside those of the threads next to it.
  void plan_slots(size_t producer, int load) {
    const DType type = body_.accesses[load].type;
    PlannedAccess& copy = planned_[producer].accesses.at(load);
    const int width = copy.vector.width;
    const auto slot_in = [&](size_t stage) {
      Expr point = position_.step ? position_.step : body_.pool->constant(0);
      for (const UnrolledLoop& loop : planned_[stage].nest.loops)
        point = point * loop.extent + loop.variable;
      return (point / width * kernel_.threads + position_.thread) * width + point % width;
    };
    copy.target = slot_in(producer);
    copy.shared_array = kernel_.add_shared(type, copy.target.range().high + 1);
    // What was not copied must read as zero.
    const size_t consumer = producer + 1;
    planned_[consumer].accesses[load] = {
        plan_shared(slot_in(consumer), type, consumer, own_conditions(consumer, load)),
        copy.shared_array};
  }

  const Body& body_;
  const Schedule& schedule_;
  const Position& position_;
  Kernel& kernel_;
  std::vector<std::vector<int>> used_;
  std::vector<PlannedStage> planned_;
};

}  // namespace

Conditions PlannedStage::conditions_for(const Body& body, int operation) const {
  Conditions all;
  for (const Role role : {Role::Across, Role::Along}) {
    // Of the threads that hold the same value, one stores it.
    const bool varies = dependences[operation].varies(role);
    if (!varies && body.operations[operation].kind != Operation::Kind::Store) continue;
    const Conditions& own = (varies ? nest.conditions : nest.leads)[role];
    all.append_range(own);
  }
  return all;
}

std::vector<PlannedStage> plan_accesses(const Body& body, const Schedule& schedule,
                                        const Position& position, Kernel& kernel) {
  return AccessPlanner(body, schedule, position, kernel).run();
}

}  // namespace meshfuse
