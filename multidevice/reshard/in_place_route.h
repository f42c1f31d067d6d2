// A move whose target takes the memory of its source.
#pragma once

#include "reshard/route.h"

namespace meshfuse {

/// The memory that both ends share.
struct CommonMemory {
  /// What may hold anything meanwhile, in the target's buffer and elements. It may be empty.
  LocalMessage all;
  /// Where the elements lie that the source comes from, by its indices and from the start of `all`.
  Piece source;
  /// The source's dimensions there, outermost first, and the bytes of an element.
  std::vector<int> source_order;
  int source_size;
};

/// The source leaves a few rows at a time, and what arrives is parked in the rows that have left.
/// Then, for a few rows of the target at a time, their messages are fetched into scratch, whatever
/// is parked in those rows takes their place, and they are unpacked.
struct InPlaceRoute {
  /// Each packs and exchanges, and delivers nothing.
  std::vector<Route> departures;
  /// Their messages are copies within the rank, in order.
  std::vector<Route> arrivals;
};

/// The target must have a tensor. Scratch is the outbox, and the inbox for what finds no other
/// place. With `only_scratch` that is reserved, and the route is not worked out.
InPlaceRoute plan_in_place(const RouteEnd& source, const RouteEnd& target, const Shape& shape,
                           int rank, const CommonMemory& memory, int64_t chunks, Mailbags& bags,
                           bool only_scratch = false);

}  // namespace meshfuse
