#pragma once

#include <optional>
#include <vector>

#include "access/ownership.h"
#include "base/gpu.h"

// Where a rank's share of a value lies in memory.
namespace meshfuse {

/// One of a plan's buffers. Kernels get its pointer rounded down to a sector. The rest is part of
/// each address, so alignment is a fact about addresses alone.
using BufferId = int;

struct LocalBuffer {
  DType type;
  /// The addresses that hold something, in elements from the pointer that kernels get.
  int64_t begin, end;
  /// For scratch that peers use: where it starts in the memory that is kept for that.
  std::optional<int64_t> exposed_at{};
  /// If it stands for what each peer shows in this window of the present meeting.
  std::optional<int> window{};
  /// For scratch: an output whose memory it uses before that is written.
  std::optional<BufferId> lodges_in{};
};

/// A strided box of local indices in one buffer.
struct Piece {
  struct Dim {
    Span span;
    /// Elements between neighbours within a run, and between runs.
    Int stride, run_stride;
  };
  BufferId buffer;
  /// The address of the first index, in elements.
  Int base;
  std::vector<Dim> dims;
  /// In a window: the numbers of the peers that have it. A store goes to each, and a load combines
  /// theirs, in this order.
  std::vector<int> peers{};

  int64_t elements() const;
  std::vector<int64_t> strides() const;
  /// The lowest and highest address in it.
  std::pair<int64_t, int64_t> reach() const;
  /// The piece cut down to spans that `intersect` gave.
  Piece part(const std::vector<Span>& spans) const;
};

/// A tensor is one piece. A send or receive buffer has pieces for each peer.
using Storage = std::vector<Piece>;

inline void append(Storage& storage, const Storage& more) { storage.append_range(more); }

Piece whole_piece(BufferId buffer, Int base, const Extents& extents,
                  const std::vector<Int>& strides);

/// Appends a row-major buffer.
Piece add_dense_buffer(DType type, const Extents& extents, std::vector<LocalBuffer>& buffers);

/// Whether two boxes of the same sizes would be the same memory in one buffer.
bool have_same_addresses(const Piece& a, const Piece& b);

int64_t elements_in(const Storage& storage);

/// Calls `visit` with every way of taking one entry from each list.
template <class T, class Visit>
void for_each_combination(const std::vector<std::vector<T>>& lists, Visit visit) {
  std::vector<size_t> counts;
  for (const std::vector<T>& list : lists) {
    if (list.empty()) return;
    counts.push_back(list.size());
  }
  std::vector<size_t> choice(lists.size());
  do {
    std::vector<T> taken;
    for (size_t i = 0; i < lists.size(); ++i) taken.push_back(lists[i][choice[i]]);
    visit(taken);
  } while (advance(choice, counts));
}

}  // namespace meshfuse
