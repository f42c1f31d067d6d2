#pragma once

#include <optional>
#include <utility>

#include "access/storage.h"
#include "base/host.h"
#include "reshard/intersection.h"

// A message is its overlap as a dense tensor, with its dimensions in the exchange's wire order.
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
  /// These leave out an empty one.
  void send(const LocalMessage& message, int peer);
  void receive(const LocalMessage& message, int peer);
};

inline int64_t elements_with_others(const std::vector<LocalMessage>& messages, int rank) {
  int64_t elements = 0;
  for (const LocalMessage& message : messages)
    elements += message.peer == rank ? 0 : message.elements;
  return elements;
}

/// A buffer of messages. Those of a reshard's chunks take the same memory in turn.
class Mailbag {
 public:
  Mailbag(std::vector<LocalBuffer>& buffers, DType type) : buffers_(buffers), type_(type) {}

  DType type() const { return type_; }
  LocalMessage reserve(int64_t elements);
  /// With no padding before it.
  LocalMessage append(int64_t elements) {
    return at(std::exchange(used_, used_ + elements), elements);
  }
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

/// Whose local indices are meant.
using End = Span SpanPair::*;
inline constexpr End kSender = &SpanPair::from;
inline constexpr End kReceiver = &SpanPair::to;

/// The overlap where it lies in `tensor`, which is stored at the end `home`, by `end`'s indices.
Storage storage_within(const Overlap& overlap, const Piece& tensor, End home, End end);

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

/// The messages at one end of a route.
struct Port : RouteEnd {
  /// Where the overlap lies within a message that starts with it, by this end's indices.
  Storage storage_of(const LocalMessage& message, const Overlap& overlap) const;
  /// The overlap's message, if the tensor holds that just as it travels.
  std::optional<LocalMessage> in_tensor(const Overlap& overlap) const;
  bool holds_all(const std::vector<Overlap>& overlaps) const;

  End side;
  std::vector<int> wire_order;
};

}  // namespace meshfuse
