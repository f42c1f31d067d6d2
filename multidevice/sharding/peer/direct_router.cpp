#include "sharding/peer/direct_router.h"

#include <algorithm>

#include "ir/sizes.h"
#include "kernel/meeting.h"
#include "reshard/message.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

// Every rank starts at the one after it, so that not all call on one at once.
std::vector<Overlap> in_turn(std::vector<Overlap> overlaps, int rank) {
  const auto turn = [&](int peer) { return std::pair(peer <= rank, peer); };
  for (Overlap& overlap : overlaps) std::ranges::sort(overlap.peers, {}, turn);
  std::ranges::stable_sort(overlaps, {},
                           [&](const Overlap& overlap) { return turn(overlap.peers[0]); });
  return overlaps;
}

// Where what arrives is to be.
Storage cells_in(const Piece& tensor, const RankTransfers& transfers) {
  Storage cells;
  for (const Overlap& overlap : transfers.receives)
    append(cells, storage_within(overlap, tensor, kReceiver, kReceiver));
  return cells;
}

}  // namespace

DirectRouter::DirectRouter(const Meetings& meetings, const Machine& machine, int rank,
                           LocalMemory& memory)
    : islands_(machine.islands ? &*machine.islands : nullptr),
      rank_(rank),
      memory_(memory),
      graph_(memory.frame.graph()) {
  for (const auto* by_phase : {&meetings.during, &meetings.after}) {
    for (const std::vector<Window>& windows : *by_phase) {
      for (const Window& window : windows) windows_.emplace(window.reshard, Side{&window});
    }
  }
  for (const auto& [cut, offset] : meetings.cuts)
    memory.tensors.emplace(cut, memory.add_exposed(cut, offset));
}

Route DirectRouter::route(ValueId reshard) {
  Side& side = windows_.at(reshard);
  const Window& window = *side.window;
  const ValueId shown = shown_value(window, graph_);
  const Node& target = graph_[reshard];
  const Layout& source = graph_[target.operands[0]].layout;
  const bool is_packed = window.is_pulled && !window.source;
  const bool is_in_place = !is_packed && memory_.is_exposed(shown);
  side.own = is_in_place ? memory_.tensors.at(shown) : memory_.add_exposed(shown, window.offset);
  side.needs_filling = window.is_pulled && !is_packed && !is_in_place;
  side.theirs = static_cast<BufferId>(memory_.program.buffers.size());
  memory_.program.buffers.push_back({target.type, 0, 0});
  side.part = {reshard, side.own.buffer, window.is_pulled};

  Route route;
  if (resolves(source, target.layout)) {
    route.arrived = pull_addends(side);
  } else {
    const RankTransfers transfers =
        plan_transfers(source, target.layout, values_of(target.shape), rank_);
    note_transfers(side, transfers);
    if (!window.is_pulled) return push(side, transfers);
    route.arrived = pull(side, transfers);
    if (fills_halo(target.layout))
      route.undelivered = cells_in(memory_.tensor_for(reshard), transfers);
  }
  if (is_packed) route.packed = {side.own};
  return route;
}

void DirectRouter::note_transfers(Side& side, const RankTransfers& transfers) const {
  for (const bool sends : {true, false}) {
    for (const Overlap& overlap : sends ? transfers.sends : transfers.receives) {
      for (const int peer : overlap.peers) {
        side.peers |= uint64_t{1} << islands_->numbers[peer];
        if (peer != rank_) (sends ? side.part.sent : side.part.received) += overlap.elements();
      }
    }
  }
}

// The ranks hold shares of the same sizes.
Piece DirectRouter::at_peers(Side& side, const std::vector<int>& ranks) {
  const ValueId shown = shown_value(*side.window, graph_);
  const Frame& frame = frames_.try_emplace(ranks[0], graph_, ranks[0]).first->second;
  Piece piece = exposed_piece(frame, shown, side.theirs);
  for (const int rank : ranks) piece.peers.push_back(islands_->numbers[rank]);
  LocalBuffer& theirs = memory_.program.buffers[side.theirs];
  theirs.begin = std::min(theirs.begin, piece.reach().first);
  theirs.end = std::max(theirs.end, piece.reach().second + 1);
  return side.window->is_pulled && side.window->source ? side.window->source->within(piece) : piece;
}

Route DirectRouter::push(Side& side, const RankTransfers& transfers) {
  const Window& window = *side.window;
  const bool is_halo = fills_halo(graph_[window.reshard].layout);
  if (is_halo) memory_.tensors.emplace(window.reshard, side.own);
  const auto tensor = memory_.tensors.find(window.reshard);
  const auto is_own = [&](const Overlap& overlap) { return overlap.peers[0] == rank_; };
  const auto kept = std::ranges::find_if(transfers.receives, is_own);
  // Most of a stencil's operand is at hand already, and is read where it lies.
  const bool keeps_in_place = window.source && tensor == memory_.tensors.end() &&
                              kept != transfers.receives.end() &&
                              2 * kept->elements() > side.own.elements();
  Route route;
  for (Overlap overlap : in_turn(transfers.sends, rank_)) {
    if (keeps_in_place) std::erase(overlap.peers, rank_);
    if (!overlap.peers.empty())
      append(route.packed,
             storage_within(overlap, at_peers(side, overlap.peers), kReceiver, kSender));
  }
  if (!keeps_in_place) {
    route.arrived = {side.own};
    if (tensor != memory_.tensors.end() && tensor->second.buffer == side.own.buffer)
      route.undelivered.emplace();
    if (is_halo && !route.undelivered) route.undelivered = cells_in(tensor->second, transfers);
    return route;
  }
  const Piece source = window.source->within(memory_.tensors.at(window.source->tensor));
  for (const Overlap& overlap : transfers.receives) {
    append(route.arrived, is_own(overlap)
                              ? storage_within(overlap, source, kSender, kReceiver)
                              : storage_within(overlap, side.own, kReceiver, kReceiver));
  }
  return route;
}

Storage DirectRouter::pull(Side& side, const RankTransfers& transfers) {
  Storage storage;
  for (const Overlap& overlap : in_turn(transfers.receives, rank_))
    append(storage, storage_within(overlap, at_peers(side, overlap.peers), kSender, kReceiver));
  return storage;
}

// An all-reduce counts as the bytes that the best algorithm moves, dealt evenly.
Storage DirectRouter::pull_addends(Side& side) {
  const Node& target = graph_[side.window->reshard];
  const ReductionGroup group = reduction_group(graph_[target.operands[0]].layout, target.layout,
                                               values_of(target.shape), rank_);
  if (group.ranks.empty()) return {};
  for (const int peer : group.ranks) side.peers |= uint64_t{1} << islands_->numbers[peer];
  const int64_t count = std::ssize(group.ranks);
  const int64_t own = position_of(group.ranks, rank_);
  const bool all_get_all = group.results.size() == 1;
  const Overlap& result = group.results[all_get_all ? 0 : own];
  const int64_t moved = (count - 1) * result.elements();
  side.part.received =
      all_get_all ? 2 * moved * (own + 1) / count - 2 * moved * own / count : moved;
  side.part.sent = all_get_all ? side.part.received : side.own.elements() - result.elements();
  if (result.elements() == 0) return {};
  return storage_within(result, at_peers(side, group.ranks), kSender, kReceiver);
}

void DirectRouter::compute(std::span<const Window> windows, std::vector<Task> tasks) {
  if (windows.empty()) return memory_.compute(std::move(tasks));
  LocalMeeting meeting;
  std::vector<Task> fillings;
  for (const Window& window : windows) {
    const Side& side = windows_.at(window.reshard);
    memory_.program.buffers[side.theirs].window = meeting.parts.size();
    meeting.parts.push_back(side.part);
    meeting.peers |= side.peers;
    if (side.needs_filling && memory_.frame.elements(window.source->tensor) > 0)
      fillings.push_back(memory_.task_for(window.source->tensor, {side.own}));
  }
  memory_.compute(std::move(fillings));
  memory_.program.steps.emplace_back(meeting);
  memory_.compute(std::move(tasks));
  meeting.closes = true;
  memory_.program.steps.emplace_back(std::move(meeting));
}

}  // namespace meshfuse
