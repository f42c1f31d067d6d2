#include "reshard/route.h"

#include <algorithm>

#include "base/gpu.h"
#include "base/host.h"
#include "ir/layout.h"
#include "reshard/message.h"
#include "reshard/pattern.h"
#include "reshard/reduction.h"

namespace meshfuse {
namespace {

constexpr End kSender = &SpanPair::from;
constexpr End kReceiver = &SpanPair::to;

void append(Storage& storage, const Storage& more) {
  storage.insert(storage.end(), more.begin(), more.end());
}

class Router {
 public:
  Router(const RouteEnd& source, const RouteEnd& target, const Shape& shape, DType type, int rank,
         std::vector<LocalBuffer>& buffers)
      : source_(source),
        target_(target),
        type_(type),
        rank_(rank),
        buffers_(buffers),
        order_(allocation_order(source.layout, shape.size())) {
    // Messages travel as they lie if that saves packing them. Otherwise the packing kernel does
    // any transposing, which may save unpacking.
    if (!source.tensor || !messages_are_runs(source.layout, target.layout, shape, order_)) {
      order_ = allocation_order(target.layout, shape.size());
    }
    if (target.tensor) route_.undelivered.emplace();
  }

  Route run(const RankTransfers& transfers) {
    const bool packs =
        !source_.tensor ||
        std::any_of(transfers.sends.begin(), transfers.sends.end(), [&](const Overlap& overlap) {
          return !stays(overlap) && !in_tensor(overlap, source_, kSender);
        });
    for (const Overlap& overlap : transfers.sends) {
      const std::optional<LocalMessage> message = packs ? pack(overlap) : send_in_place(overlap);
      for (const int peer : overlap.peers) {
        if (peer != rank_) add(route_.messages.sends, *message, peer);
      }
    }
    for (const Overlap& overlap : transfers.receives) {
      if (!stays(overlap)) add(route_.messages.receives, receive(overlap), overlap.peers[0]);
    }
    return std::move(route_);
  }

  // Each rank combines one slice of what its group holds, in the group's order.
  Route reduce(const ReductionGroup& group) {
    const bool is_all_reduce = group.results.size() < group.ranks.size();
    const size_t own =
        std::find(group.ranks.begin(), group.ranks.end(), rank_) - group.ranks.begin();
    if (own == group.ranks.size()) return std::move(route_);
    std::vector<LocalMessage> sent = addends_for(group.results);
    const Overlap& wanted = group.results[is_all_reduce ? 0 : own];
    LocalMessage result = wanted.elements() == 0 ? LocalMessage() : receive(wanted);
    if (is_all_reduce) {
      sent = slices_of(sent[0], group.ranks.size());
      const std::vector<LocalMessage> slices = slices_of(result, group.ranks.size());
      result = slices[own];
      for (size_t member = 0; member < slices.size(); ++member) {
        if (member == own) continue;
        add(route_.results.sends, result, group.ranks[member]);
        add(route_.results.receives, slices[member], group.ranks[member]);
      }
    }
    std::optional<BufferId> addends;
    for (size_t member = 0; member < sent.size(); ++member) {
      add(route_.messages.sends, sent[member], group.ranks[member]);
      if (result.elements > 0)
        add(route_.messages.receives, reserve(addends, result.elements), group.ranks[member]);
    }
    if (addends) {
      route_.combination = {*addends, std::ssize(sent), route_.messages.receives[1].address,
                            result};
    }
    return std::move(route_);
  }

 private:
  static void add(std::vector<LocalMessage>& messages, LocalMessage message, int peer) {
    message.peer = peer;
    if (message.elements > 0) messages.push_back(message);
  }

  // Each starts on a sector if the whole does.
  std::vector<LocalMessage> slices_of(const LocalMessage& whole, size_t count) const {
    const int64_t each = round_up(ceil_div(whole.elements, static_cast<int64_t>(count)),
                                  kSectorBytes / size_of(type_));
    std::vector<LocalMessage> slices;
    for (const int slice : sequence(count)) {
      slices.push_back({0, whole.buffer, whole.address + slice * each,
                        std::clamp<int64_t>(whole.elements - slice * each, 0, each)});
    }
    return slices;
  }

  std::vector<LocalMessage> addends_for(const std::vector<Overlap>& results) {
    const bool packs = std::any_of(results.begin(), results.end(), [&](const Overlap& overlap) {
      return overlap.elements() > 0 && !in_tensor(overlap, source_, kSender);
    });
    std::vector<LocalMessage> messages;
    for (const Overlap& overlap : results) {
      messages.push_back(overlap.elements() == 0 ? LocalMessage()
                         : packs                 ? *pack(overlap)
                                                 : *send_in_place(overlap));
    }
    return messages;
  }

  LocalMessage receive(const Overlap& overlap) {
    if (const std::optional<LocalMessage> direct = in_tensor(overlap, target_, kReceiver))
      return *direct;
    const LocalMessage message = reserve(inbox_, overlap.elements());
    arrives(overlap, storage_of(message, overlap, target_, kReceiver));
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

  LocalMessage reserve(std::optional<BufferId>& buffer, int64_t elements) {
    if (!buffer) {
      buffer = static_cast<BufferId>(buffers_.size());
      buffers_.push_back({type_, 0, 0});
    }
    int64_t& end = buffers_[*buffer].end;
    const int64_t address = round_up(end, kBufferAlignment / size_of(type_));
    end = address + elements;
    return {0, *buffer, address, elements};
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

  std::optional<LocalMessage> send_in_place(const Overlap& overlap) {
    if (is_kept(overlap))
      arrives(overlap, storage_within(overlap, *source_.tensor, kSender, kReceiver));
    return in_tensor(overlap, source_, kSender);
  }

  // What the rank keeps is written once, to its final place if there is one.
  std::optional<LocalMessage> pack(const Overlap& overlap) {
    if (is_kept(overlap) && target_.tensor) {
      const std::optional<LocalMessage> message = in_tensor(overlap, target_, kReceiver);
      if (message || stays(overlap)) {
        append(route_.packed, storage_within(overlap, *target_.tensor, kReceiver, kSender));
        return message;
      }
    }
    const LocalMessage message = reserve(outbox_, overlap.elements());
    append(route_.packed, storage_of(message, overlap, source_, kSender));
    if (is_kept(overlap)) arrives(overlap, storage_of(message, overlap, target_, kReceiver));
    return message;
  }

  const RouteEnd& source_;
  const RouteEnd& target_;
  DType type_;
  int rank_;
  std::vector<LocalBuffer>& buffers_;
  std::vector<int> order_;
  std::optional<BufferId> outbox_, inbox_;
  Route route_;
};

}  // namespace

Route plan_route(const RouteEnd& source, const RouteEnd& target, const Shape& shape, DType type,
                 int rank, std::vector<LocalBuffer>& buffers) {
  Router router(source, target, shape, type, rank, buffers);
  if (partial_axes(source.layout).empty())
    return router.run(plan_transfers(source.layout, target.layout, shape, rank));
  return router.reduce(reduction_group(source.layout, target.layout, shape, rank));
}

}  // namespace meshfuse
