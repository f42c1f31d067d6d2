#include "lower/reduction.h"

#include "lower/combine.h"

namespace meshfuse {
namespace {

using Point = StageLowering::Point;

// Terms are summed by their guards, so that a vector is masked once.
using Sums = std::map<Register, Register>;

constexpr Point kFewPoints = 8;
constexpr Point kFewestLanesToBranch = 8;

class ReductionLowering {
 public:
  ReductionLowering(const Body& body, const Schedule& schedule, const Position& position,
                    const std::vector<PlannedStage>& planned, LoweredKernel& lowered,
                    Emitter& emitter)
      : body_(body),
        schedule_(schedule),
        position_(position),
        planned_(planned),
        dependences_(planned.back().dependences),
        loop_(schedule.stages.back().loop),
        lowered_(lowered),
        emitter_(emitter),
        stage_(body, planned.back(), lowered, emitter, copies_pending_),
        combiner_(loop_, lowered.kernel, emitter) {}

  void run() {
    std::vector<int> columns = filtered(sequence(body_.operations.size()),
                                        [&](int id) { return reduces(id, Role::Across); });
    for (const int id : columns) start_totals(id);
    const int64_t levels = most_of(dependences_, &Dependence::level);

    if (position_.round) combiner_.await_cluster();
    in_loop(position_.round, Role::Across, [&] {
      fetch();
      for (int level = 0; level <= levels; ++level) pass(level);
    });
    finish_totals(columns, Role::Across, body_.pool->constant(0));
    for (const int id : sequence(body_.operations.size())) {
      if (is_store(id) && dependences_[id].follows_columns) evaluate(id);
    }
  }

 private:
  bool is_store(int id) const { return body_.operations[id].kind == Operation::Kind::Store; }

  bool reduces(int id, Role role) const {
    const Operation& operation = body_.operations[id];
    return operation.kind == Operation::Kind::Reduce && operation.over() == role;
  }

  template <class Emit>
  void in_loop(Expr index, Role role, Emit emit) {
    if (!index) return emit();
    const StageLowering::Known known = stage_.known();
    emitter_.open_loop(index, loop_.count(Binding::Serial, role));
    emit();
    emitter_.close();
    stage_.forget_all_but(known);
  }

  // At each point where it may differ.
  void evaluate(int id) {
    for (Point point = 0; point < stage_.points(); ++point) {
      if ((dependences_[id].along || stage_.first_over(Role::Along, point) == point) &&
          (dependences_[id].across || stage_.first_over(Role::Across, point) == point))
        stage_.value(id, point);
    }
  }

  // Starts on their way the loads that come from memory, so that all are in flight together.
  void fetch() {
    const bool keeps = planned_.size() > 1;
    if (keeps) {
      in_loop(position_.step, Role::Along, [&] {
        bool unused = false;
        StageLowering copying(body_, planned_[0], lowered_, emitter_, unused);
        for (const int access : schedule_.stages[0].accesses) copying.copy(access);
      });
    }
    // What all rows share waits for its pass, unless a thread has registers to spare.
    const bool holds_little = stage_.points() <= kFewPoints;
    for (const int id : sequence(body_.operations.size())) {
      const Dependence& own = dependences_[id];
      if (body_.operations[id].kind == Operation::Kind::Load && own.level == 0 &&
          (!own.along || ((own.across || holds_little) && !position_.step && !keeps)))
        evaluate(id);
    }
    if (keeps) lowered_.kernel.append({Opcode::AwaitCopies}, 0);
    for (const int load : schedule_.prefetched)
      stage_.prefetch(load, position_.round, loop_.count(Binding::Serial, Role::Across));
  }

  void pass(int level) {
    for (const int id : sequence(body_.operations.size())) {
      const Dependence& own = dependences_[id];
      if (own.level == level && !own.along && !own.follows_columns) evaluate(id);
    }
    const std::vector<int> work = work_along_rows(body_, dependences_, level);
    if (work.empty()) return;
    std::vector<int> rows = filtered(work, [&](int id) { return reduces(id, Role::Along); });
    for (const int id : rows) {
      if (position_.step) start_totals(id);
    }
    in_loop(position_.step, Role::Along, [&] { run_through(work); });
    finish_totals(rows, Role::Along,
                  position_.round ? position_.round % 2 : body_.pool->constant(0));
  }

  void run_through(const std::vector<int>& work) {
    std::vector<bool> needed(body_.operations.size());
    for (const int id : work) needed[id] = true;
    for (size_t id = needed.size(); id-- > 0;) {
      const Operation& operation = body_.operations[id];
      const bool is_done = operation.kind == Operation::Kind::Reduce && !contains(work, id);
      if (!needed[id] || is_done) continue;
      for (const int operand : operation.operands) needed[operand] = true;
      for (const int lookup : operation.lookups) needed[lookup] = true;
    }
    for (const int id : sequence(needed.size())) {
      // A load that is realigned takes twice the registers, and what all rows share is in cache.
      const Operation& load = body_.operations[id];
      if (needed[id] && load.kind == Operation::Kind::Load &&
          (dependences_[id].across || !planned_.back().accesses.at(load.which).vector.shift))
        evaluate(id);
    }
    std::map<std::pair<int, Point>, Sums> sums;
    const Point lanes = stage_.lanes_along();
    // They differ if a row may end within the vector at hand.
    std::pair<Register, Register> inside = {kNone, kNone};
    const auto& [all, any] = inside;
    for (Point point = 0; point < stage_.points(); ++point) {
      if (lanes >= kFewestLanesToBranch && point % lanes == 0) inside = stage_.vector_inside(point);
      for (const int id : work) {
        const Operation& operation = body_.operations[id];
        if (operation.kind != Operation::Kind::Reduce) {
          if (dependences_[id].across || stage_.first_over(Role::Across, point) == point)
            stage_.value(id, point);
          continue;
        }
        Sums& own = sums[{id, stage_.first_over(operation.over(), point)}];
        if (operation.over() != Role::Along || all == any) {
          add_term(operation, point, own);
        } else if (point % lanes == lanes - 1) {
          add_vector(operation, point + 1 - lanes, all, any, own);
        }
      }
    }
    for (const auto& [key, own] : sums) add_to_total(key, own);
  }

  void add(const Operation& reduction, Register guard, Register term, Sums& sums) {
    const auto [sum, is_first] = sums.try_emplace(guard, term);
    if (!is_first) sum->second = combined(emitter_, reduction, sum->second, term);
  }

  void add_term(const Operation& reduction, Point point, Sums& sums) {
    if (const std::optional<Register> inside = stage_.inside(reduction.over(), point))
      add(reduction, *inside, stage_.value(reduction.operands[0], point), sums);
  }

  // Few vectors hold a row's end, and only those branch to mask each lane.
  void add_vector(const Operation& reduction, Point first, Register all, Register any, Sums& sums) {
    Sums whole;
    for (Point lane = 0; lane < stage_.lanes_along(); ++lane)
      add(reduction, kNone, stage_.value(reduction.operands[0], first + lane), whole);
    const Register sum = lowered_.kernel.append({Opcode::Variable, reduction.type, {whole[kNone]}});
    const std::vector<Register> both = {emitter_.holds(all), emitter_.holds(any)};
    emitter_.open_if(
        emitter_.emit({Opcode::Compute, DType::Bool, both, &find_scalar_op("logical_xor")}));
    Sums cut;
    for (Point lane = 0; lane < stage_.lanes_along(); ++lane)
      add_term(reduction, first + lane, cut);
    lowered_.kernel.append({Opcode::Assign, reduction.type, {sum, masked_sum(reduction, cut)}}, 0);
    emitter_.close();
    add(reduction, any, sum, sums);
  }

  Register masked_sum(const Operation& reduction, const Sums& sums) {
    Register sum = kNone;
    for (const auto& [guard, terms] : sums) {
      const Register inside = masked(emitter_, reduction, terms, guard);
      sum = sum == kNone ? inside : combined(emitter_, reduction, sum, inside);
    }
    return sum == kNone ? emitter_.constant(reduction.type, reduction.number) : sum;
  }

  void add_to_total(std::pair<int, Point> key, const Sums& sums) {
    const Operation& reduction = body_.operations[key.first];
    const Register sum = masked_sum(reduction, sums);
    const auto [total, is_first] = totals_.try_emplace(key, sum);
    if (is_first) return;
    const Register next = combined(emitter_, reduction, total->second, sum);
    lowered_.kernel.append({Opcode::Assign, reduction.type, {total->second, next}}, 0);
  }

  void start_totals(int id) {
    const Operation& reduction = body_.operations[id];
    const Register identity = emitter_.constant(reduction.type, reduction.number);
    for (Point point = 0; point < stage_.points(); ++point) {
      if (stage_.first_over(reduction.over(), point) == point)
        totals_[{id, point}] =
            lowered_.kernel.append({Opcode::Variable, reduction.type, {identity}});
    }
  }

  void finish_totals(const std::vector<int>& ids, Role role, Expr copy) {
    std::vector<Totals> totals;
    for (const int id : ids) {
      Totals& each = totals.emplace_back(Totals{&body_.operations[id], {}});
      for (auto entry = totals_.lower_bound({id, 0}); entry != totals_.lower_bound({id + 1, 0});
           ++entry)
        each.values.push_back(entry->second);
      lowered_.guards += stage_.guards_over(role);
    }
    combiner_.combine(totals, role, copy);
    for (size_t k = 0; k < ids.size(); ++k) {
      auto entry = totals_.lower_bound({ids[k], 0});
      for (const Register value : totals[k].values) (entry++)->second = value;
      for (Point point = 0; point < stage_.points(); ++point)
        stage_.set_value(ids[k], point, totals_.at({ids[k], stage_.first_over(role, point)}));
    }
  }

  const Body& body_;
  const Schedule& schedule_;
  const Position& position_;
  const std::vector<PlannedStage>& planned_;
  const std::vector<Dependence>& dependences_;
  const LoopDomain& loop_;
  LoweredKernel& lowered_;
  Emitter& emitter_;
  // Threads read only what they copied themselves, so they need no barrier.
  bool copies_pending_ = false;
  StageLowering stage_;
  Combiner combiner_;
  // By reduction, and by the first of the points that it combines.
  std::map<std::pair<int, Point>, Register> totals_;
};

}  // namespace

void lower_reductions(const Body& body, const Schedule& schedule, const Position& position,
                      const std::vector<PlannedStage>& planned, LoweredKernel& lowered,
                      Emitter& emitter) {
  ReductionLowering(body, schedule, position, planned, lowered, emitter).run();
}

}  // namespace meshfuse
