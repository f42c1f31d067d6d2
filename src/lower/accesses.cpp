#include "lower/accesses.h"

#include <algorithm>

#include "lower/shared_layout.h"

namespace meshfuse {
namespace {

constexpr int64_t kSharedAlignment = 128;

class AccessPlanner {
 public:
  AccessPlanner(const Body& body, const Schedule& schedule, Expr block, Expr thread, Kernel& kernel)
      : body_(body), schedule_(schedule), thread_(thread), kernel_(kernel) {
    for (const Stage& stage : schedule.stages) {
      nests_.push_back(stage.loop.nest(block, thread));
      planned_.push_back({nests_.back().loops, {}});
      std::vector<int>& used = used_.emplace_back(stage.tile ? stage.accesses : std::vector<int>());
      const std::vector<bool> needed = body.needed_by(stage.accesses);
      for (size_t id = 0; id < needed.size(); ++id) {
        const Operation::Kind kind = body.operations[id].kind;
        if (needed[id] && (kind == Operation::Kind::Load || kind == Operation::Kind::Store)) {
          used.push_back(body.operations[id].access);
        }
      }
    }
  }

  std::vector<PlannedStage> run() {
    for (size_t stage = 0; stage < planned_.size(); ++stage) {
      for (const int access : used_[stage]) {
        if (planned_[stage].accesses.contains(access)) continue;
        const Expr address =
            schedule_.stages[stage].loop.at(body_.accesses[access].address, nests_[stage].indices);
        planned_[stage].accesses[access] = {vectorize(address, nests_[stage].conditions,
                                                      size_of(body_.accesses[access].type),
                                                      nests_[stage].loops)};
      }
      if (schedule_.stages[stage].tile) plan_tile(stage);
    }
    return std::move(planned_);
  }

 private:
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
      uses.push_back({at[row], at[column],
                      vectorize(unpadded, {}, size_of(type), nests_[consumer].loops).width});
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
      planned_[stages[i]].accesses[load] = {
          vectorize(address, {}, size_of(type), nests_[stages[i]].loops), array};
    }
    copy.shared_array = array;
    copy.target = layout.address(uses[0].row, uses[0].column) + start;
    copy_whole_vectors(copy.vector, body_.accesses[load]);
  }

  // A copy may take more than it needs, so only the ends of its buffer cut a vector.
  static void copy_whole_vectors(VectorAccess& copy, const Access& access) {
    const bool had_head = !copy.heads.empty();
    const bool had_tail = !copy.tails.empty();
    copy.widen_to_all_lanes();
    if (had_head && access.lowest.known_divisor() % copy.width != 0)
      copy.heads = {copy.address - access.lowest};
    if (had_tail && (access.highest + 1).known_divisor() % copy.width != 0)
      copy.tails = {access.highest - copy.address};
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

std::vector<PlannedStage> plan_accesses(const Body& body, const Schedule& schedule, Expr block,
                                        Expr thread, Kernel& kernel) {
  return AccessPlanner(body, schedule, block, thread, kernel).run();
}

}  // namespace meshfuse
