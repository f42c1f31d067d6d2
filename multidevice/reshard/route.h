#pragma once

#include "base/machine.h"
#include "reshard/message.h"

// How a reshard's elements get from the kernel before it to the kernel after it, on one rank.
namespace meshfuse {

/// An exchange whose blocks lie one after another, in the order of their ranks.
struct LocalCollective {
  CollectiveKind kind;
  /// A broadcast's root comes first.
  std::vector<int> ranks;
  /// What each rank gives to a gather, or ends with of a reduction. An all-reduce has one for all.
  std::vector<int64_t> counts;
  LocalMessage send, receive;
};

struct Route {
  /// Either these or a collective.
  Messages messages;
  std::optional<LocalCollective> collective;
  /// What the producing kernel writes, by the source's indices.
  Storage packed;
  /// Where the target lies once the exchange is over, but for what is in its tensor and not read.
  Storage arrived;
  /// If it arrives in a target tensor, the places in that which `arrived` has yet to fill.
  std::optional<Storage> undelivered;
};

/// The dimensions of each message, outermost first.
std::vector<int> wire_order(const RouteEnd& source, const Layout& target, const Shape& shape);

Route plan_route(RouteEnd source, RouteEnd target, const Shape& shape, int rank, Chunk chunk,
                 Mailbags& bags);

}  // namespace meshfuse
