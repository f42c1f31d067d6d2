#pragma once

#include <optional>
#include <vector>

#include "access/storage.h"

// How a reshard's elements get from the kernel before it to the kernel after it, on one rank.
namespace meshfuse {

struct LocalMessage {
  int peer;
  BufferId buffer;
  /// In elements.
  int64_t address, elements;
};

struct RouteEnd {
  const Layout& layout;
  Extents extents;
  /// The tensor that messages may leave from, or arrive in, directly. At the source, all ranks
  /// must agree on whether there is one.
  std::optional<Piece> tensor;
};

/// A message to the rank itself is a copy.
struct Messages {
  std::vector<LocalMessage> sends, receives;

  bool empty() const { return sends.empty() && receives.empty(); }
};

/// What a rank does with the addends that it has received: `count` rows of a buffer, `pitch` apart.
struct Combination {
  BufferId addends;
  int64_t count, pitch;
  LocalMessage result;
};

struct Route {
  Messages messages;
  /// For a partial source. An all-reduce then shares the results.
  std::optional<Combination> combination;
  Messages results;
  /// What the producing kernel writes, by the source's indices.
  Storage packed;
  /// What lies outside the target's tensor once the exchange is over, by the target's indices.
  Storage arrived;
  /// With a target tensor, the places in it that `arrived` has yet to fill.
  std::optional<Storage> undelivered;
};

/// Adds the scratch buffers that it needs to `buffers`.
Route plan_route(const RouteEnd& source, const RouteEnd& target, const Shape& shape, DType type,
                 int rank, std::vector<LocalBuffer>& buffers);

}  // namespace meshfuse
