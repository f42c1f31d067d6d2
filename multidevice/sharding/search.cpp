#include "sharding/search.h"

#include <algorithm>
#include <utility>

#include "access/ownership.h"
#include "ir/layout.h"
#include "ir/ops/op.h"
#include "ir/sizes.h"
#include "reshard/intersection.h"
#include "reshard/reduction.h"
#include "sharding/cost.h"

namespace meshfuse {
namespace {

constexpr size_t kMostOptions = 4;
constexpr size_t kMostLeaders = 3;
// In microseconds. An op before a move fuses into the kernel that packs; after one it may need its
// own.
constexpr double kLaunch = 2;
// Keeps a choice from turning on the rounding of equal sums.
constexpr double kTie = 1e-9;
// A value becomes the first of a set of addends only where that saves a collective's latency.
constexpr double kMakingAddends = 3 * kLaunch;
// A factor of infinity turns a sum that is finite into NaN if it meets the addends one by one.
constexpr double kScalingAddends = kLaunch / 2;

struct Option {
  Placement placement;
  // Above that of the value's cheapest option.
  double cost;
  std::string reason;
};

bool same_holders(const Layout& a, const Layout& b) {
  return *a.mesh == *b.mesh && a.splits == b.splits && a.partial == b.partial &&
         a.pending == b.pending && a.preimage == b.preimage;
}

bool is_among(const Layout& layout, const std::vector<Layout>& list) {
  return std::ranges::any_of(list,
                             [&](const Layout& other) { return same_holders(other, layout); });
}

std::vector<Option>::iterator option_for(const Layout& layout, std::vector<Option>& options) {
  return std::ranges::find_if(
      options, [&](const Option& option) { return same_holders(option.placement.layout, layout); });
}

class Search {
 public:
  Search(const Graph& graph, const Machine& machine)
      : graph_(graph), machine_(machine), live_(graph.live()), values_(graph.size()) {
    for (ValueId id = 0; id < graph.size(); ++id) {
      const std::vector<ValueId>& operands = graph[id].operands;
      for (const ValueId operand : std::set(operands.begin(), operands.end()))
        values_[operand].users += live_[id] ? 1 : 0;
    }
    for (const Output& output : graph.outputs) {
      State& value = values_[output.value];
      ++value.users;
      if (output.layout.mesh) value.needs.push_back(output.layout);
      value.is_delivered_anywhere = value.is_delivered_anywhere || !output.layout.mesh;
    }
  }

  std::vector<std::optional<Choice>> run() {
    for (ValueId id = 0; id < graph_.size(); ++id) {
      if (live_[id]) in_context(graph_[id].source, [&] { find_options(id); });
    }
    std::vector<std::optional<Choice>> choices(graph_.size());
    for (ValueId id = graph_.size(); id-- > 0;) {
      if (live_[id]) choices[id] = in_context(graph_[id].source, [&] { return choose(id); });
    }
    return choices;
  }

 private:
  struct State {
    std::vector<Option> options;
    // What its users can have with no move, cheapest first. One with no mesh if it has none.
    std::vector<std::pair<Layout, double>> offers;
    std::vector<Layout> needs;
    int users = 0;
    bool is_delivered_anywhere = false;
  };

  double time_to_move(ValueId id, const Layout& from, const Layout& to) {
    if (same_holders(from, to)) return 0;
    const Shape shape = values_of(graph_[id].shape);
    const auto [known, is_new] =
        times_.try_emplace({shape, size_of(graph_[id].type), ownership_of(from).to_string(),
                            ownership_of(to).to_string()});
    if (is_new && !same_shares(from, to, shape))
      known->second = move_time(from, are_pending_alike(from, to) ? to : resolved(to), shape,
                                graph_[id].type, machine_);
    return known->second;
  }

  // One user's part in the cost of having a value somewhere. A later user may have paid for it.
  double time_to_supply(ValueId id, const Layout& need) {
    const State& value = values_[id];
    if (!value.offers[0].first.mesh || (partial_axes(need).empty() && is_among(need, value.needs)))
      return 0;
    double least = HUGE_VAL;
    for (const auto& [layout, cost] : value.offers) {
      const bool makes_addends = !partial_axes(need).empty() && !are_pending_alike(layout, need);
      least = std::min(
          least, cost + time_to_move(id, layout, need) + (makes_addends ? kMakingAddends : 0));
    }
    return least / value.users;
  }

  double time_to_supply(const Node& node, const Placement& placement) {
    double time = 0;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const bool is_repeat = k > 0 && node.operands[k] == node.operands[k - 1] &&
                             same_holders(placement.needs[k], placement.needs[k - 1]);
      if (!is_repeat) time += time_to_supply(node.operands[k], placement.needs[k]);
    }
    return time;
  }

  double cost_of(ValueId id, const Placement& placement) {
    const Node& node = graph_[id];
    bool has_addends = false;
    bool has_factor = false;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const bool is_pending = !partial_axes(placement.needs[k]).empty();
      has_addends = has_addends || is_pending;
      has_factor =
          has_factor || (!is_pending && graph_[node.operands[k]].op->kind != OpKind::Literal);
    }
    return compute_time(node, graph_, placement.layout, placement.needs) +
           time_to_supply(node, placement) + (has_addends && has_factor ? kScalingAddends : 0);
  }

  bool only_rearranges(const Node& node) const {
    const ValueId operand = node.operands[0];
    return node.op->kind == OpKind::Move && values_[operand].users == 1 &&
           product(values_of(node.shape)) == product(values_of(graph_[operand].shape));
  }

  // Calls `visit` with each offer of each of the first leaders, the others at their cheapest.
  template <class Visit>
  void for_each_offer(const Node& node, Visit visit) const {
    Offer offer;
    for (const ValueId operand : node.operands)
      offer.operands.push_back(&values_[operand].offers[0].first);
    const std::vector<size_t> leaders = leaders_of(node, graph_, offer.operands);
    for (size_t i = 0; i < std::min(leaders.size(), kMostLeaders); ++i) {
      for (const auto& entry : values_[node.operands[leaders[i]]].offers) {
        Offer led = offer;
        led.leader = leaders[i];
        led.operands[led.leader] = &entry.first;
        const std::vector<int> heirs = heirs_of(node, graph_, led);
        for (const int heir : heirs) {
          led.heir = heir;
          visit(led);
        }
        if (!heirs.empty()) continue;
        led.stays_pending = !partial_axes(entry.first).empty();
        visit(led);
        // A sum that is only rearranged waits, since its next layout may suit a reduce-scatter.
        if (std::exchange(led.stays_pending, false) && !only_rearranges(node)) visit(led);
      }
    }
  }

  void find_options(ValueId id) {
    const Node& node = graph_[id];
    State& value = values_[id];
    for_each_offer(node, [&](const Offer& offer) {
      std::optional<Placement> placement = place(node, graph_, offer);
      if (!placement) return;
      const std::string& leader = graph_[node.operands[offer.leader]].name;
      const double cost = cost_of(id, *placement);
      Option option = {std::move(*placement), cost,
                       "follows " + (leader.empty() ? "an operand" : leader)};
      const auto alike = option_for(option.placement.layout, value.options);
      if (alike == value.options.end()) {
        value.options.push_back(std::move(option));
      } else if (cost + kTie < alike->cost) {
        *alike = std::move(option);
      }
    });
    std::ranges::stable_sort(value.options, {}, &Option::cost);
    value.options.resize(std::min(value.options.size(), kMostOptions));
    make_offers(id);
  }

  void make_offers(ValueId id) {
    const Node& node = graph_[id];
    State& value = values_[id];
    const bool is_stored = node.op->kind == OpKind::Input || node.layout != Layout() || node.cut;
    if (node.layout.mesh || (value.options.empty() && is_stored)) {
      Layout fixed = node.layout;
      if (!fixed.mesh) {
        fixed.mesh = graph_.meshes[0];
        fixed.splits.resize(node.shape.size());
      }
      value.offers = {{fixed, 0}};
      return;
    }
    for (const Option& option : value.options) {
      Layout layout = is_stored ? resolved(option.placement.layout) : option.placement.layout;
      if (is_stored) layout.order = node.layout.order;
      const double cost =
          option.cost - value.options[0].cost + time_to_move(id, option.placement.layout, layout);
      value.offers.emplace_back(std::move(layout), cost);
    }
    if (value.offers.empty()) value.offers.emplace_back();
  }

  // What it takes to bring the value from a layout to all who need it.
  double time_to_deliver(ValueId id, const Layout& layout) {
    const Node& node = graph_[id];
    const State& value = values_[id];
    if (node.layout.mesh) return time_to_move(id, layout, node.layout);
    const bool is_resolved = value.is_delivered_anywhere || node.layout != Layout() || node.cut;
    double time = is_resolved ? time_to_move(id, layout, resolved(layout)) : 0;
    for (const Layout& need : value.needs) {
      const Layout& from = is_resolved && partial_axes(need).empty() ? resolved(layout) : layout;
      time +=
          time_to_move(id, from, need) +
          (partial_axes(need) == partial_axes(from) || partial_axes(need).empty() ? 0 : kLaunch);
    }
    return time;
  }

  // By computing a value where it is wished for, and not moving it there.
  int launches_added(ValueId id, const Layout& wish) {
    const Placement& cheapest = values_[id].options[0].placement;
    if (time_to_move(id, cheapest.layout, resolved(wish)) == 0) return 0;
    // What stays of a resize op's operand is read where it lies.
    if (graph_[id].op->kind == OpKind::Resize) return -1;
    return time_to_supply(graph_[id], cheapest) > kLaunch ? 0 : 1;
  }

  std::optional<Choice> choose(ValueId id) {
    const Node& node = graph_[id];
    State& value = values_[id];
    const std::vector<Layout> wishes = node.layout.mesh ? std::vector{node.layout} : value.needs;
    if (value.options.empty()) return computed_at_use(id, wishes);

    std::optional<Choice> best;
    double least = HUGE_VAL;
    const auto consider = [&](const Placement& placement, const std::string& reason, double extra) {
      const double cost = cost_of(id, placement) + time_to_deliver(id, placement.layout) + extra;
      if (cost + kTie >= least) return;
      least = cost;
      best = {placement, false, reason};
    };
    for (const Option& option : value.options) consider(option.placement, option.reason, 0);
    for (size_t i = 0; i < std::min(wishes.size(), kMostOptions); ++i) {
      Layout wish = wishes[i];
      if (wish.preimage)
        wish = without_preimage(wish, node.shape[wish.preimage->dim].value()).value_or(wish);
      if (wish.preimage || option_for(wish, value.options) != value.options.end()) continue;
      for_each_offer(node, [&](Offer offer) {
        if (!(*offer.operands[offer.leader]->mesh == *wish.mesh)) return;
        offer.wanted = &wish;
        offer.heir.reset();
        const std::optional<Placement> placement = place(node, graph_, offer);
        if (placement)
          consider(*placement, "it is wanted there", launches_added(id, wish) * kLaunch);
      });
    }
    record_needs(node, best->placement);
    best->unwished = value.offers[0].first;
    return best;
  }

  std::optional<Choice> computed_at_use(ValueId id, const std::vector<Layout>& wishes) {
    const Node& node = graph_[id];
    if (wishes.empty() || node.op->kind == OpKind::Input || node.shape.empty()) return std::nullopt;
    Choice choice = {
        {resolved(ownership_of(wishes[0])), {}}, true, "it is computed where it is used"};
    if (node.op->factors != broadcast_factors) return choice;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      Layout& need = choice.placement.needs.emplace_back(replicated(*wishes[0].mesh, 0));
      for (const std::optional<int>& dim : broadcast_factors(node, graph_, k))
        need.splits.push_back(dim ? wishes[0].splits[*dim] : std::vector<Split>());
    }
    record_needs(node, choice.placement);
    return choice;
  }

  void record_needs(const Node& node, const Placement& placement) {
    for (size_t k = 0; k < node.operands.size(); ++k) {
      std::vector<Layout>& needs = values_[node.operands[k]].needs;
      if (!is_among(placement.needs[k], needs)) needs.push_back(placement.needs[k]);
    }
  }

  const Graph& graph_;
  const Machine& machine_;
  std::vector<bool> live_;
  std::vector<State> values_;
  std::map<std::tuple<Shape, int, std::string, std::string>, double> times_;
};

}  // namespace

std::vector<std::optional<Choice>> choose_placements(const Graph& graph, const Machine& machine) {
  return Search(graph, machine).run();
}

}  // namespace meshfuse
