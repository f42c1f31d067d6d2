#pragma once

#include <optional>
#include <vector>

#include "access/storage.h"
#include "base/host.h"
#include "base/machine.h"
#include "reshard/intersection.h"

// How a reshard's elements get from the kernel before it to the kernel after it, on one rank.
namespace meshfuse {

struct LocalMessage {
  int peer;
  BufferId buffer;
  /// In elements.
  int64_t address, elements;
};

/// Those with one peer are matched in order. A message to the rank itself is a copy.
struct Messages {
  std::vector<LocalMessage> sends, receives;

  bool empty() const { return sends.empty() && receives.empty(); }
};

inline int64_t elements_with_others(const std::vector<LocalMessage>& messages, int rank) {
  int64_t elements = 0;
  for (const LocalMessage& message : messages)
    elements += message.peer == rank ? 0 : message.elements;
  return elements;
}

/// An exchange whose blocks lie one after another, in the order of their ranks.
struct LocalCollective {
  CollectiveKind kind;
  /// A broadcast's root comes first.
  std::vector<int> ranks;
  /// What each rank gives to a gather, or ends with of a reduction. An all-reduce has one for all.
  std::vector<int64_t> counts;
  LocalMessage send, receive;
};

struct RouteEnd {
  const Layout& layout;
  Extents extents;
  /// The tensor that messages may leave from, or arrive in, directly. At the source, all ranks
  /// must agree on whether there is one.
  std::optional<Piece> tensor;
  /// For a target: whether later steps read it, and so need all of it in one kind of place.
  bool is_read = false;
  /// For a source: whether the kernel that packs can write its tensor too, if it packs all of it.
  bool is_written = false;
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

/// A buffer of messages. Those of a reshard's chunks take the same memory in turn.
class Mailbag {
 public:
  Mailbag(std::vector<LocalBuffer>& buffers, DType type) : buffers_(buffers), type_(type) {}

  DType type() const { return type_; }
  LocalMessage reserve(int64_t elements);
  /// For a caller that places messages itself.
  LocalMessage at(int64_t address, int64_t elements);
  void clear() { used_ = 0; }
  int64_t bytes() const {
    return buffer_ ? round_up(buffers_[*buffer_].end * size_of(type_), kBufferAlignment) : 0;
  }

 private:
  std::vector<LocalBuffer>& buffers_;
  DType type_;
  std::optional<BufferId> buffer_;
  int64_t used_ = 0;
};

/// The scratch memory of one reshard.
struct Mailbags {
  Mailbags(std::vector<LocalBuffer>& buffers, DType type)
      : outbox(buffers, type), inbox(buffers, type), addends(buffers, type) {}

  void clear() {
    for (Mailbag* bag : {&outbox, &inbox, &addends}) bag->clear();
  }
  int64_t bytes() const { return outbox.bytes() + inbox.bytes() + addends.bytes(); }

  Mailbag outbox, inbox, addends;
};

/// The dimensions of each message, outermost first.
std::vector<int> wire_order(const RouteEnd& source, const Layout& target, const Shape& shape);

Route plan_route(const RouteEnd& source, const RouteEnd& target, const Shape& shape, int rank,
                 Chunk chunk, Mailbag& outbox, Mailbag& inbox);

}  // namespace meshfuse
