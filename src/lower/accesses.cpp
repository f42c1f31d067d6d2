#include "lower/accesses.h"

#include <algorithm>

#include "lower/shared_layout.h"

namespace meshfuse {
namespace {

constexpr int64_t kSharedAlignment = 128;

class AccessPlanner {
 public:
  AccessPlanner(const Body& body, const Schedule& schedule, const Position& position,
                Kernel& kernel)
      : body_(body), schedule_(schedule), thread_(position.thread), kernel_(kernel) {
    for (const Stage& stage : schedule.stages) {
      const LoopNest& nest = nests_.emplace_back(stage.loop.nest(position));
      PlannedStage& planned = planned_.emplace_back(PlannedStage{nest.loops, nest.conditions});
      std::vector<int>& used = used_.emplace_back();
      const std::vector<bool> needed = body.needed_by(stage.accesses);
      for (const int id : sequence(needed.size())) {
        if (!needed[id]) continue;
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
      if (schedule_.stages[stage].tile) plan_tile(stage);
    }
    return std::move(planned_);
  }

 private:
  VectorAccess plan_global(size_t position, int id) const {
    using enum ScalarAccess::Kind;
    const Stage& stage = schedule_.stages[position];
    const LoopNest& nest = nests_[position];
    const Access& access = body_.accesses[id];
    const bool copied = stage.tile && stage.accesses[0] == id;
    ScalarAccess scalar = {copied            ? Plain
                           : access.is_store ? Reversible
                                             : Load,
                           size_of(access.type), stage.loop.at(access.address, nest.indices),
                           nest.conditions};
    for (const Expr& condition : access.conditions)
      scalar.conditions.push_back(stage.loop.at(condition, nest.indices));
    if (scalar.kind == Load && !schedule_.exact_vectors) {
      scalar.lowest = access.lowest;
      scalar.highest = access.highest;
    }
    VectorAccess vector = vectorize(scalar, nest.loops);
    if (vector.first_may_idle && !ids_serve_all_lanes(planned_[position], id, vector)) {
      vector = vectorize(scalar, {});
      vector.limit = "its ids are not read for whole vectors";
    }
    if (schedule_.exact_vectors) check_whole_vectors(access, scalar, vector, nest.loops);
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
    if (loops.empty() || !loops.back().is_vector) return;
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
                        fmt::format("vectors of {}: {}", loop.extent,
                                    whole ? "a size or a condition ends within a vector"
                                    : loop.extent % (2 * vector.width) != 0
                                        ? "the size is no power of two"
                                        : vector.limit + ", being " + scalar.address.to_string()));
  }

  VectorAccess plan_shared(Expr address, DType type, size_t stage) const {
    return vectorize({ScalarAccess::Kind::Load, size_of(type), address}, nests_[stage].loops);
  }

  // Threads past the edge of a tile read it unguarded and drop what they get, so the array reaches
  // as far as any address can.
  void plan_tile(size_t producer) {
    const Stage& stage = schedule_.stages[producer];
    const auto [row, column] = *stage.tile;
    const int load = stage.accesses[0];
    const DType type = body_.accesses[load].type;
    const int64_t vector = kVectorBytes / size_of(type);
    const int64_t columns = stage.loop.extent(column).range().high;
    PlannedAccess& copy = planned_[producer].accesses.at(load);

    std::vector<size_t> stages = {producer};
    std::vector<TileUse> uses = {
        {nests_[producer].indices[row], nests_[producer].indices[column], copy.vector.width}};
    for (size_t consumer = producer + 1; consumer < planned_.size(); ++consumer) {
      if (std::count(used_[consumer].begin(), used_[consumer].end(), load) == 0) continue;
      const std::vector<Expr> at =
          stage.loop.follow(nests_[consumer], schedule_.shared_axes, std::max(row, column));
      const Expr unpadded = SharedLayout{round_up(columns, vector)}.address(at[row], at[column]);
      stages.push_back(consumer);
      uses.push_back({at[row], at[column], plan_shared(unpadded, type, consumer).width});
    }
    const SharedLayout layout = choose_shared_layout(columns, size_of(type), uses, thread_);

    const int64_t rows = stage.loop.extent(row).range().high;
    Range reach = {0, layout.address(rows - 1, round_up(columns, vector) - 1)};
    for (size_t i = 1; i < uses.size(); ++i) {
      const Range range = layout.address(uses[i].row, uses[i].column).range();
      reach = {std::min(reach.low, range.low), std::max(reach.high, range.high)};
    }
    const int64_t start = round_up(-reach.low, kSharedAlignment / size_of(type));
    const int array = static_cast<int>(kernel_.shared.size());
    kernel_.shared.push_back(
        {type, round_up(kernel_.shared_bytes(), kSharedAlignment), start + reach.high + 1});
    for (size_t i = 1; i < uses.size(); ++i) {
      const Expr address = layout.address(uses[i].row, uses[i].column) + start;
      planned_[stages[i]].accesses[load] = {plan_shared(address, type, stages[i]), array};
    }
    copy.shared_array = array;
    copy.target = layout.address(uses[0].row, uses[0].column) + start;
    // A copy may take more than it needs, so only the ends of its buffer cut a vector.
    if (copy.vector.heads.empty() && copy.vector.tails.empty()) return;
    copy.vector.widen_to_all_lanes();
    copy.vector.keep_within(body_.accesses[load].lowest, body_.accesses[load].highest);
  }

  const Body& body_;
  const Schedule& schedule_;
  Expr thread_;
  Kernel& kernel_;
  std::vector<LoopNest> nests_;
  std::vector<std::vector<int>> used_;
  std::vector<PlannedStage> planned_;
};

}  // namespace

std::vector<PlannedStage> plan_accesses(const Body& body, const Schedule& schedule,
                                        const Position& position, Kernel& kernel) {
  return AccessPlanner(body, schedule, position, kernel).run();
}

}  // namespace meshfuse
