#include "reshard/route.h"

#include <algorithm>

#include "base/host.h"
#include "ir/layout.h"
#include "reshard/message.h"
#include "reshard/pattern.h"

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
      std::optional<LocalMessage> message = packs ? pack(overlap) : send_in_place(overlap);
      for (const int peer : overlap.peers) {
        if (peer == rank_) continue;
        message->peer = peer;
        route_.sends.push_back(*message);
      }
    }
    for (const Overlap& overlap : transfers.receives) {
      if (stays(overlap)) continue;
      std::optional<LocalMessage> message = in_tensor(overlap, target_, kReceiver);
      if (!message) {
        message = reserve(inbox_, overlap);
        arrives(overlap, storage_of(*message, overlap, target_, kReceiver));
      }
      message->peer = overlap.peers[0];
      route_.receives.push_back(*message);
    }
    return std::move(route_);
  }

 private:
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

  LocalMessage reserve(std::optional<BufferId>& buffer, const Overlap& overlap) {
    if (!buffer) {
      buffer = static_cast<BufferId>(buffers_.size());
      buffers_.push_back({type_, 0, 0});
    }
    int64_t& end = buffers_[*buffer].end;
    const int64_t address = round_up(end, kBufferAlignment / size_of(type_));
    end = address + overlap.elements();
    return {0, *buffer, address, overlap.elements()};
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
    const LocalMessage message = reserve(outbox_, overlap);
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
  return Router(source, target, shape, type, rank, buffers)
      .run(plan_transfers(source.layout, target.layout, shape, rank));
}

}  // namespace meshfuse
