#include "reshard/route.h"

#include <algorithm>
#include <map>

#include "access/ownership.h"
#include "ir/layout.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

void keep_chunk(Overlap& overlap, Chunk chunk) {
  if (chunk.count == 1 || overlap.elements() == 0) return;
  std::vector<int> dims = sequence(overlap.dims.size());
  std::ranges::stable_sort(dims, std::greater(), [&](int d) { return size_of(overlap.dims[d]); });
  overlap = overlap.within(overlap.chunk(chunk.dim ? std::vector{*chunk.dim} : dims, chunk));
}

std::vector<Overlap> nonempty(std::vector<Overlap> overlaps) {
  std::erase_if(overlaps, [](const Overlap& overlap) { return overlap.elements() == 0; });
  return overlaps;
}

int64_t elements_of(const std::vector<Overlap>& overlaps) {
  int64_t elements = 0;
  for (const Overlap& overlap : overlaps) elements += overlap.elements();
  return elements;
}

// The blocks as one message, if the tensor holds them so.
std::optional<LocalMessage> in_a_row(const std::vector<Overlap>& blocks, const Port& port) {
  std::optional<LocalMessage> all;
  for (const Overlap& block : blocks) {
    const std::optional<LocalMessage> next = port.in_tensor(block);
    if (!next || (all && next->address != all->address + all->elements)) return std::nullopt;
    if (!all) all = {0, next->buffer, next->address, 0};
    all->elements += next->elements;
  }
  return all;
}

class Router {
 public:
  Router(Port source, Port target, int rank, Mailbags& bags)
      : source_(std::move(source)), target_(std::move(target)), rank_(rank), bags_(bags) {}

  Route send_and_receive(const RankTransfers& transfers) {
    if (target_.is_read) target_.tensor.reset();
    if (target_.tensor) route_.undelivered.emplace();
    const bool packs =
        !source_.tensor || std::ranges::any_of(transfers.sends, [&](const Overlap& overlap) {
          return !stays(overlap) && !source_.in_tensor(overlap);
        });
    for (const Overlap& overlap : transfers.sends) {
      const std::optional<LocalMessage> message =
          packs ? pack(overlap) : send_in_place(overlap, transfers);
      for (const int peer : overlap.peers) {
        if (peer != rank_) route_.messages.send(*message, peer);
      }
    }
    for (const Overlap& overlap : transfers.receives) {
      if (stays(overlap)) continue;
      std::optional<LocalMessage> message = target_.in_tensor(overlap);
      if (!message) {
        message = bags_.inbox.reserve(overlap.elements());
        arrives(overlap, target_.storage_of(*message, overlap));
      }
      route_.messages.receive(*message, overlap.peers[0]);
    }
    return std::move(route_);
  }

  // A rank's own block is packed where it is to arrive.
  Route gather(CollectiveKind kind, const std::vector<int>& ranks, const RankTransfers& transfers) {
    std::map<int, Overlap> by_sender;
    for (const Overlap& overlap : transfers.receives) by_sender[overlap.peers[0]] = overlap;
    std::vector<Overlap> blocks;
    int64_t before_own = 0;
    for (const int rank : ranks) {
      if (rank == rank_) before_own = elements_of(blocks);
      if (by_sender.contains(rank)) blocks.push_back(by_sender[rank]);
    }
    LocalCollective collective = {kind, ranks, {}, {}, receive_in_a_row(blocks)};
    if (!transfers.sends.empty()) {
      const Overlap& own = transfers.sends[0];
      const LocalMessage place = {0, collective.receive.buffer,
                                  collective.receive.address + before_own, own.elements()};
      collective.send = send_in_a_row({own}, blocks.empty() ? nullptr : &place);
    }
    const int64_t count = blocks.empty() ? collective.send.elements : blocks[0].elements();
    collective.counts.assign(kind == CollectiveKind::Broadcast ? 1 : ranks.size(), count);
    if (count > 0) route_.collective = std::move(collective);
    return std::move(route_);
  }

  Route reduce(CollectiveKind kind, const ReductionGroup& group) {
    const size_t own = position_of(group.ranks, rank_);
    std::vector<Overlap> wanted;
    if (own < group.ranks.size())
      wanted = {group.results[kind == CollectiveKind::AllReduce ? 0 : own]};
    LocalCollective collective = {kind, group.ranks, {}, {}, receive_in_a_row(nonempty(wanted))};
    for (const Overlap& result : group.results) collective.counts.push_back(result.elements());
    // An all-reduce works in place.
    collective.send = send_in_a_row(
        nonempty(group.results), kind == CollectiveKind::AllReduce ? &collective.receive : nullptr);
    if (collective.send.elements > 0) route_.collective = std::move(collective);
    return std::move(route_);
  }

 private:
  // If they must be packed, that is at `place`, or with none in the outbox.
  LocalMessage send_in_a_row(const std::vector<Overlap>& blocks, const LocalMessage* place) {
    if (blocks.empty()) return {};
    if (const std::optional<LocalMessage> direct = in_a_row(blocks, source_)) return *direct;
    const LocalMessage message =
        place != nullptr ? *place : bags_.outbox.reserve(elements_of(blocks));
    for (LocalMessage rest = message; const Overlap& block : blocks) {
      append(route_.packed, source_.storage_of(rest, block));
      rest.address += block.elements();
    }
    return message;
  }

  LocalMessage receive_in_a_row(const std::vector<Overlap>& blocks) {
    const std::optional<LocalMessage> direct = in_a_row(blocks, target_);
    if (target_.is_read && !direct) target_.tensor.reset();
    if (target_.tensor) route_.undelivered.emplace();
    if (direct) route_.arrived = {*target_.tensor};
    if (direct || blocks.empty()) return direct.value_or(LocalMessage());
    const LocalMessage message = bags_.inbox.reserve(elements_of(blocks));
    for (LocalMessage rest = message; const Overlap& block : blocks) {
      arrives(block, target_.storage_of(rest, block));
      rest.address += block.elements();
    }

    // Blocks along the outermost dimension make a plain tensor.
    Layout dense;
    dense.order = target_.wire_order;
    Port plain = target_;
    plain.tensor = whole_piece(message.buffer, {message.address, true}, target_.extents,
                               allocation_of(dense, target_.extents).strides);
    if (plain.tensor->elements() == message.elements && in_a_row(blocks, plain))
      route_.arrived = {*plain.tensor};
    return message;
  }

  bool is_kept(const Overlap& overlap) const { return contains(overlap.peers, rank_); }
  bool stays(const Overlap& overlap) const { return overlap.peers == std::vector{rank_}; }

  void arrives(const Overlap& overlap, const Storage& storage) {
    append(route_.arrived, storage);
    if (target_.tensor)
      append(*route_.undelivered, storage_within(overlap, *target_.tensor, kReceiver, kReceiver));
  }

  // Where every message arrives in place, a copy of the rank's own saves a kernel.
  std::optional<LocalMessage> send_in_place(const Overlap& overlap,
                                            const RankTransfers& transfers) {
    const std::optional<LocalMessage> message = source_.in_tensor(overlap);
    if (!is_kept(overlap)) return message;
    if (message && transfers.receives.size() > 1 && target_.holds_all(transfers.receives)) {
      route_.messages.send(*message, rank_);
      route_.messages.receive(*target_.in_tensor(overlap), rank_);
    } else {
      arrives(overlap, storage_within(overlap, *source_.tensor, kSender, kReceiver));
    }
    return message;
  }

  // What the rank keeps is written once, to its final place if there is one.
  std::optional<LocalMessage> pack(const Overlap& overlap) {
    if (is_kept(overlap) && target_.tensor) {
      const std::optional<LocalMessage> message = target_.in_tensor(overlap);
      if (message || stays(overlap)) {
        append(route_.packed, storage_within(overlap, *target_.tensor, kReceiver, kSender));
        return message;
      }
    } else if (stays(overlap) && source_.tensor &&
               (!source_.is_written || 4 * overlap.elements() > 3 * source_.tensor->elements())) {
      arrives(overlap, storage_within(overlap, *source_.tensor, kSender, kReceiver));
      return std::nullopt;
    }
    const LocalMessage message = bags_.outbox.reserve(overlap.elements());
    append(route_.packed, source_.storage_of(message, overlap));
    if (is_kept(overlap)) arrives(overlap, target_.storage_of(message, overlap));
    return message;
  }

  Port source_, target_;
  int rank_;
  Mailbags& bags_;
  Route route_;
};

}  // namespace

// Messages travel as they lie if that saves packing them. Otherwise the packing kernel does any
// transposing, which may save unpacking.
std::vector<int> wire_order(const RouteEnd& source, const Layout& target, const Shape& shape) {
  std::vector<int> order = allocation_order(source.layout, shape.size());
  if (source.tensor && messages_are_runs(source.layout, target, shape, order)) return order;
  return allocation_order(target, shape.size());
}

Route plan_route(RouteEnd source, RouteEnd target, const Shape& shape, int rank, Chunk chunk,
                 Mailbags& bags) {
  // Chunks along a dimension are read where they arrive. Others are each copied to the tensor.
  if (target.is_read && chunk.dim) target.tensor.reset();
  if (chunk.count > 1) source.is_written = target.is_read = false;
  const std::vector<int> order = wire_order(source, target.layout, shape);
  Router router({source, kSender, order}, {target, kReceiver, order}, rank, bags);
  const std::optional<CollectiveKind> kind = collective_kind(source.layout, target.layout, shape);
  if (resolves(source.layout, target.layout)) {
    ReductionGroup group = reduction_group(source.layout, target.layout, shape, rank);
    for (Overlap& result : group.results) keep_chunk(result, chunk);
    return router.reduce(*kind, group);
  }
  RankTransfers transfers = plan_transfers(source.layout, target.layout, shape, rank);
  for (std::vector<Overlap>* overlaps : {&transfers.sends, &transfers.receives}) {
    for (Overlap& overlap : *overlaps) keep_chunk(overlap, chunk);
    *overlaps = nonempty(std::move(*overlaps));
  }
  if (!kind) return router.send_and_receive(transfers);
  return router.gather(*kind, collective_ranks(source.layout, target.layout, shape, rank),
                       transfers);
}

}  // namespace meshfuse
