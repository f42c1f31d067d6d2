#include "lower/combine.h"

#include <utility>

#include "base/integer.h"

namespace meshfuse {
namespace {

// Past this many reads for a thread, a block and then its cluster combine in turn.
constexpr int64_t kMostReadsAtOnce = 16;

}  // namespace

Register combined(Emitter& emitter, const Operation& reduction, Register a, Register b) {
  return emitter.emit({Opcode::Compute, reduction.type, {a, b}, reduction.op});
}

Register masked(Emitter& emitter, const Operation& reduction, Register value, Register guard) {
  if (guard == kNone) return value;
  const Register holds = emitter.holds(guard);
  const Register identity = emitter.constant(reduction.type, reduction.number);
  return emitter.emit({Opcode::Select, reduction.type, {holds, value, identity}});
}

void Combiner::await_cluster() {
  if (kernel_.cluster > 1 && !std::exchange(cluster_has_started_, true))
    kernel_.append({Opcode::AwaitCluster}, 0);
}

Combiner::Team Combiner::team_of(int64_t stride, int64_t size) const {
  const bool in_warps = kernel_.threads % kWarpSize == 0 && kWarpSize % stride == 0;
  return {stride, size, in_warps ? std::gcd(size, kWarpSize / stride) : 1};
}

void Combiner::combine(std::vector<Totals>& totals, Role role, Expr copy) {
  if (totals.empty()) return;
  std::vector<Team> teams;
  for (const auto& [stride, size] : loop_.thread_runs(role)) teams.push_back(team_of(stride, size));
  if (teams.empty()) teams.push_back(team_of(1, 1));
  const int64_t values = sum_of(totals, [](const Totals& each) { return each.values.size(); });

  for (const Team& team : teams) {
    shuffle(totals, team.stride, team.lanes);
    const int64_t warps = team.size / team.lanes;
    const Expr warp = emitter_.thread() / team.stride % team.size / team.lanes;
    const int64_t blocks = role == Role::Along && &team == &teams.back() ? kernel_.cluster : 1;
    const Expr block = emitter_.block() % blocks;
    if (blocks > 1 && values * warps * blocks <= kMostReadsAtOnce * team.lanes) {
      exchange(totals, team, {block * warps + warp, blocks * warps, blocks, team.lanes}, copy);
      continue;
    }
    exchange(totals, team, {warp, warps, 1, team.lanes}, copy);
    exchange(totals, team, {block, blocks, blocks, team.size}, copy);
  }
}

void Combiner::shuffle(std::vector<Totals>& totals, int64_t stride, int64_t lanes) {
  for (int64_t distance = stride * lanes / 2; distance >= stride; distance /= 2) {
    for (auto& [reduction, values] : totals) {
      for (Register& value : values)
        value = combined(emitter_, *reduction, value, emitter_.shuffled(value, distance));
    }
  }
}

Register Combiner::guard(Expr condition) {
  condition = non_negative(condition);
  return condition.is(0) ? kNone : emitter_.emit(condition);
}

void Combiner::exchange(std::vector<Totals>& totals, const Team& team, const Exchange& exchange,
                        Expr copy) {
  if (exchange.slots == 1) return;
  const Expr thread = emitter_.thread();
  const Expr member = thread / team.stride % team.size;
  const Expr own_team = thread / (team.stride * team.size) * team.stride + thread % team.stride;
  const int64_t teams = kernel_.threads / team.size;
  const auto place = [&](int array, const Totals& each, int value, Expr slot) {
    // Neighbouring threads use neighbouring banks.
    const Expr within =
        team.stride == 1 ? own_team * exchange.slots + slot : slot * teams + own_team;
    const Expr address =
        (copy * std::ssize(each.values) + value) * (teams * exchange.slots) + within;
    return Place{true, {array}, kNone, emitter_.emit(address)};
  };

  if (exchange.blocks > 1) await_cluster();
  const int first_array = static_cast<int>(kernel_.shared.size());
  for (const Totals& each : totals) {
    const int array =
        kernel_.add_shared(each.reduction->type, (copy.range().high + 1) * std::ssize(each.values) *
                                                     teams * exchange.slots);
    for (int64_t first = 0; first < exchange.blocks; first += exchange.writers) {
      const Expr target = member % exchange.writers + first;
      for (const int value : sequence(each.values.size())) {
        Instruction store = {Opcode::Store, each.reduction->type, {each.values[value]}};
        store.place = place(array, each, value, exchange.slot);
        if (exchange.blocks > 1) store.place.selector = emitter_.emit(target);
        store.guard = guard(target * -1 + (exchange.blocks - 1));
        kernel_.append(std::move(store), 0);
      }
    }
  }
  kernel_.append({exchange.blocks > 1 ? Opcode::ClusterBarrier : Opcode::Barrier}, 0);

  const int64_t readers = std::min(team.lanes, power_of_two_from(exchange.slots));
  for (const int position : sequence(totals.size())) {
    auto& [reduction, values] = totals[position];
    for (const int value : sequence(values.size())) {
      for (int64_t first = 0; first < exchange.slots; first += readers) {
        const Expr slot = member % readers + first;
        Instruction load = {Opcode::Load, reduction->type};
        load.place = place(first_array + position, totals[position], value, slot);
        const Register exists = load.guard = guard(slot * -1 + (exchange.slots - 1));
        const Register read = masked(emitter_, *reduction, kernel_.append(std::move(load)), exists);
        values[value] = first == 0 ? read : combined(emitter_, *reduction, values[value], read);
      }
    }
  }
  shuffle(totals, team.stride, readers);
}

}  // namespace meshfuse
