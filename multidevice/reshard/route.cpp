#include "reshard/route.h"

#include <algorithm>

#include "access/ownership.h"
#include "base/gpu.h"
#include "base/host.h"
#include "ir/layout.h"
#include "reshard/message.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

void keep_chunk(Overlap& overlap, Chunk chunk) {
  if (chunk.count == 1 || overlap.elements() == 0) return;
  std::vector<int> dims = sequence(overlap.dims.size());
  std::stable_sort(dims.begin(), dims.end(), [&](int a, int b) {
    return size_of(overlap.dims[a]) > size_of(overlap.dims[b]);
  });
  overlap = overlap.within(overlap.chunk(chunk.dim ? std::vector{*chunk.dim} : dims, chunk));
}

class Router {
 public:
  Router(const RouteEnd& source, RouteEnd target, const Shape& shape, int rank, Mailbag& outbox,
         Mailbag& inbox)
      : source_(source),
        target_(std::move(target)),
        rank_(rank),
        outbox_(outbox),
        inbox_(inbox),
        order_(wire_order(source, target_.layout, shape)) {}

  Route send_and_receive(const RankTransfers& transfers) {
    if (target_.is_read) target_.tensor.reset();
    if (target_.tensor) route_.undelivered.emplace();
    const bool packs =
        !source_.tensor ||
        std::any_of(transfers.sends.begin(), transfers.sends.end(), [&](const Overlap& overlap) {
          return !stays(overlap) && !in_tensor(overlap, source_, kSender);
        });
    for (const Overlap& overlap : transfers.sends) {
      const std::optional<LocalMessage> message =
          packs ? pack(overlap) : send_in_place(overlap, transfers);
      for (const int peer : overlap.peers) {
        if (peer != rank_) add(route_.messages.sends, *message, peer);
      }
    }
    for (const Overlap& overlap : transfers.receives) {
      if (stays(overlap)) continue;
      std::optional<LocalMessage> message = in_tensor(overlap, target_, kReceiver);
      if (!message) {
        message = inbox_.reserve(overlap.elements());
        arrives(overlap, storage_of(*message, overlap, target_, kReceiver));
      }
      add(route_.messages.receives, *message, overlap.peers[0]);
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
    const size_t own =
        std::find(group.ranks.begin(), group.ranks.end(), rank_) - group.ranks.begin();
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

  static std::vector<Overlap> nonempty(std::vector<Overlap> overlaps) {
    std::erase_if(overlaps, [](const Overlap& overlap) { return overlap.elements() == 0; });
    return overlaps;
  }

 private:
  static int64_t elements_of(const std::vector<Overlap>& overlaps) {
    int64_t elements = 0;
    for (const Overlap& overlap : overlaps) elements += overlap.elements();
    return elements;
  }

  static void add(std::vector<LocalMessage>& messages, LocalMessage message, int peer) {
    message.peer = peer;
    messages.push_back(message);
  }

  // The blocks as one message, if a tensor holds them so.
  std::optional<LocalMessage> in_a_row(const std::vector<Overlap>& blocks, const RouteEnd& end,
                                       End side) const {
    std::optional<LocalMessage> all;
    for (const Overlap& block : blocks) {
      const std::optional<LocalMessage> next = in_tensor(block, end, side);
      if (!next || (all && next->address != all->address + all->elements)) return std::nullopt;
      if (!all) all = {0, next->buffer, next->address, 0};
      all->elements += next->elements;
    }
    return all;
  }

  // Calls `visit(block, storage)` for each block of a message that holds them one after another.
  template <class Visit>
  void for_each_block(const std::vector<Overlap>& blocks, LocalMessage place, const RouteEnd& end,
                      End side, Visit visit) const {
    for (const Overlap& block : blocks) {
      visit(block, storage_of(place, block, end, side));
      place.address += block.elements();
    }
  }

  // If they must be packed, that is at `place`, or with none in the outbox.
  LocalMessage send_in_a_row(const std::vector<Overlap>& blocks, const LocalMessage* place) {
    if (blocks.empty()) return {};
    if (const std::optional<LocalMessage> direct = in_a_row(blocks, source_, kSender))
      return *direct;
    const LocalMessage message = place != nullptr ? *place : outbox_.reserve(elements_of(blocks));
    for_each_block(blocks, message, source_, kSender,
                   [&](const Overlap&, const Storage& storage) { append(route_.packed, storage); });
    return message;
  }

  LocalMessage receive_in_a_row(const std::vector<Overlap>& blocks) {
    const std::optional<LocalMessage> direct = in_a_row(blocks, target_, kReceiver);
    if (target_.is_read && !direct) target_.tensor.reset();
    if (target_.tensor) route_.undelivered.emplace();
    if (direct) route_.arrived = {*target_.tensor};
    if (direct || blocks.empty()) return direct.value_or(LocalMessage());
    const LocalMessage message = inbox_.reserve(elements_of(blocks));
    for_each_block(blocks, message, target_, kReceiver,
                   [&](const Overlap& block, const Storage& storage) { arrives(block, storage); });

    // Blocks along the outermost dimension make a plain tensor.
    Layout dense;
    dense.order = order_;
    const Piece whole = whole_piece(message.buffer, {message.address, true}, target_.extents,
                                    allocation_of(dense, target_.extents).strides);
    if (whole.elements() == message.elements &&
        in_a_row(blocks, {target_.layout, target_.extents, whole}, kReceiver))
      route_.arrived = {whole};
    return message;
  }

  bool is_kept(const Overlap& overlap) const {
    return std::count(overlap.peers.begin(), overlap.peers.end(), rank_) > 0;
  }

  bool stays(const Overlap& overlap) const { return overlap.peers == std::vector{rank_}; }

  std::optional<LocalMessage> in_tensor(const Overlap& overlap, const RouteEnd& end,
                                        End side) const {
    const std::optional<int64_t> address =
        end.tensor ? message_address(overlap, *end.tensor, side, order_) : std::nullopt;
    if (!address) return std::nullopt;
    return LocalMessage{0, end.tensor->buffer, *address, overlap.elements()};
  }

  Storage storage_of(const LocalMessage& message, const Overlap& overlap, const RouteEnd& end,
                     End side) const {
    return message_storage(overlap, side, end.extents, order_, message.buffer, message.address);
  }

  void arrives(const Overlap& overlap, const Storage& storage) {
    append(route_.arrived, storage);
    if (target_.tensor)
      append(*route_.undelivered, storage_within(overlap, *target_.tensor, kReceiver, kReceiver));
  }

  // Where every message arrives in place, a copy of the rank's own saves a kernel.
  std::optional<LocalMessage> send_in_place(const Overlap& overlap,
                                            const RankTransfers& transfers) {
    const std::optional<LocalMessage> message = in_tensor(overlap, source_, kSender);
    if (!is_kept(overlap)) return message;
    const auto lands = [&](const Overlap& other) {
      return in_tensor(other, target_, kReceiver).has_value();
    };
    if (message && transfers.receives.size() > 1 &&
        std::all_of(transfers.receives.begin(), transfers.receives.end(), lands)) {
      add(route_.messages.sends, *message, rank_);
      add(route_.messages.receives, *in_tensor(overlap, target_, kReceiver), rank_);
    } else {
      arrives(overlap, storage_within(overlap, *source_.tensor, kSender, kReceiver));
    }
    return message;
  }

  // What the rank keeps is written once, to its final place if there is one.
  std::optional<LocalMessage> pack(const Overlap& overlap) {
    if (is_kept(overlap) && target_.tensor) {
      const std::optional<LocalMessage> message = in_tensor(overlap, target_, kReceiver);
      if (message || stays(overlap)) {
        append(route_.packed, storage_within(overlap, *target_.tensor, kReceiver, kSender));
        return message;
      }
    } else if (stays(overlap) && source_.tensor &&
               (!source_.is_written || 4 * overlap.elements() > 3 * source_.tensor->elements())) {
      arrives(overlap, storage_within(overlap, *source_.tensor, kSender, kReceiver));
      return std::nullopt;
    }
    const LocalMessage message = outbox_.reserve(overlap.elements());
    append(route_.packed, storage_of(message, overlap, source_, kSender));
    if (is_kept(overlap)) arrives(overlap, storage_of(message, overlap, target_, kReceiver));
    return message;
  }

  const RouteEnd& source_;
  RouteEnd target_;
  int rank_;
  Mailbag& outbox_;
  Mailbag& inbox_;
  std::vector<int> order_;
  Route route_;
};

}  // namespace

LocalMessage Mailbag::at(int64_t address, int64_t elements) {
  if (!buffer_) {
    buffer_ = static_cast<BufferId>(buffers_.size());
    buffers_.push_back({type_, 0, 0});
  }
  buffers_[*buffer_].end = std::max(buffers_[*buffer_].end, address + elements);
  return {0, *buffer_, address, elements};
}

LocalMessage Mailbag::reserve(int64_t elements) {
  // Padding is to be a small part of any message.
  const int64_t size = size_of(type_);
  const int64_t alignment = elements * size >= 16 * kBufferAlignment ? kBufferAlignment
                            : elements * size >= 16 * kVectorBytes   ? kVectorBytes
                                                                     : size;
  const int64_t address = round_up(used_, alignment / size);
  used_ = address + elements;
  return at(address, elements);
}

// Messages travel as they lie if that saves packing them. Otherwise the packing kernel does any
// transposing, which may save unpacking.
std::vector<int> wire_order(const RouteEnd& source, const Layout& target, const Shape& shape) {
  std::vector<int> order = allocation_order(source.layout, shape.size());
  if (source.tensor && messages_are_runs(source.layout, target, shape, order)) return order;
  return allocation_order(target, shape.size());
}

Route plan_route(const RouteEnd& source, const RouteEnd& target, const Shape& shape, int rank,
                 Chunk chunk, Mailbag& outbox, Mailbag& inbox) {
  Router router(source, target, shape, rank, outbox, inbox);
  const std::optional<CollectiveKind> kind = collective_kind(source.layout, target.layout, shape);
  if (resolves(source.layout, target.layout)) {
    ReductionGroup group = reduction_group(source.layout, target.layout, shape, rank);
    for (Overlap& result : group.results) keep_chunk(result, chunk);
    return router.reduce(*kind, group);
  }
  RankTransfers transfers = plan_transfers(source.layout, target.layout, shape, rank);
  for (std::vector<Overlap>* overlaps : {&transfers.sends, &transfers.receives}) {
    for (Overlap& overlap : *overlaps) keep_chunk(overlap, chunk);
    *overlaps = Router::nonempty(std::move(*overlaps));
  }
  if (!kind) return router.send_and_receive(transfers);
  return router.gather(*kind, collective_ranks(source.layout, target.layout, shape, rank),
                       transfers);
}

}  // namespace meshfuse
