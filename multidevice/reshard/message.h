#pragma once

#include <optional>

#include "access/storage.h"
#include "reshard/intersection.h"

// A message is its overlap as a dense tensor, with its dimensions in the exchange's wire order.
namespace meshfuse {

/// Whose local indices are meant.
using End = Span SpanPair::*;
inline constexpr End kSender = &SpanPair::from;
inline constexpr End kReceiver = &SpanPair::to;

/// The message at `base` in `buffer`, by one end's indices. `extents` are that end's sizes.
Storage message_storage(const Overlap& overlap, End end, const Extents& extents,
                        const std::vector<int>& wire_order, BufferId buffer, int64_t base);

/// The overlap where it lies in `tensor`, which is stored at the end `home`, by `end`'s indices.
Storage storage_within(const Overlap& overlap, const Piece& tensor, End home, End end);

/// The address at which `tensor` holds the message just as it travels, if it does.
std::optional<int64_t> message_address(const Overlap& overlap, const Piece& tensor, End home,
                                       const std::vector<int>& wire_order);

}  // namespace meshfuse
