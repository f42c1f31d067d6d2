#include "reshard/in_place_route.h"

#include <algorithm>
#include <utility>

#include "base/intervals.h"
#include "ir/layout.h"
#include "reshard/message.h"

namespace meshfuse {
namespace {

// What two parts of an overlap have in common, and how many elements that is.
std::pair<Overlap::Part, int64_t> common_part(Overlap::Part a, const Overlap::Part& b) {
  int64_t elements = 1;
  for (size_t dim = 0; dim < a.size(); ++dim) {
    const int64_t begin = std::max(a[dim].start, b[dim].start);
    a[dim] = interval(begin, std::max<int64_t>(std::min(a[dim].end(), b[dim].end()) - begin, 0));
    elements *= a[dim].length;
  }
  return {std::move(a), elements};
}

class InPlacePlanner {
 public:
  InPlacePlanner(const RouteEnd& source, const RouteEnd& target, const Shape& shape, int rank,
                 const CommonMemory& memory, int64_t chunks, Mailbags& bags)
      : source_(source),
        target_(target),
        memory_(memory),
        rank_(rank),
        chunks_(chunks),
        bags_(bags),
        transfers_(plan_transfers(source.layout, target.layout, shape, rank)),
        target_order_(allocation_order(target.layout, shape.size())),
        wire_order_(chunks == 1 ? wire_order(source, target.layout, shape) : target_order_),
        parked_(chunks),
        blocks_(chunks) {
    // Scratch follows the common memory, past a gap that keeps the two apart.
    free_.add({memory.all.elements + 1, INT64_MAX / 2});
    const int64_t used = memory.source.elements() == 0 ? 0 : memory.source.reach().second + 1;
    free_.add({chunks == 1 ? 0 : ceil_div(used * memory.source_size, size()), memory.all.elements});
  }

  InPlaceRoute run(bool only_scratch) {
    only_scratch_ = only_scratch;
    lands_ = chunks_ == 1 && lie_as_messages(transfers_.receives, target_, kReceiver);
    leaves_ = chunks_ == 1 && !lands_ && lie_as_messages(transfers_.sends, source_, kSender);
    InPlaceRoute route;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) route.departures.push_back(depart(chunk));
    // All that holds no message is free now.
    free_.add({0, memory_.all.elements});
    for (const std::vector<Interval>& places : parked_) {
      for (const Interval& place : places) free_.remove(place);
    }
    for (int64_t chunk = 0; chunk < chunks_ && !lands_; ++chunk)
      route.arrivals.push_back(arrive(chunk));
    return route;
  }

 private:
  int64_t size() const { return size_of(bags_.outbox.type()); }

  bool lie_as_messages(const std::vector<Overlap>& overlaps, const RouteEnd& end, End side) const {
    return end.tensor && std::ranges::all_of(overlaps, [&](const Overlap& overlap) {
             return message_address(overlap, *end.tensor, side, wire_order_).has_value();
           });
  }

  LocalMessage in_tensor(const Overlap& overlap, const RouteEnd& end, End side) const {
    return {overlap.peers[0], end.tensor->buffer,
            *message_address(overlap, *end.tensor, side, wire_order_), overlap.elements()};
  }

  LocalMessage at(Interval place) {
    const int64_t common = memory_.all.elements;
    if (place.begin > common) return bags_.inbox.at(place.begin - common - 1, place.size());
    return {0, memory_.all.buffer, memory_.all.address + place.begin, place.size()};
  }

  // The addresses of the rows that a chunk of an overlap lies in. The same chunk of the others has
  // the rest of those rows.
  std::vector<Interval> rows_of(const Overlap& overlap, End side, const Piece& tensor,
                                const std::vector<int>& order, int64_t chunk) const {
    const Overlap part = overlap.within(overlap.chunk(order, {chunk, chunks_}));
    std::vector<std::vector<Span>> runs;
    for (const Piece::Dim& dim : tensor.dims) runs.push_back({dim.span});
    for (int64_t count = chunks_; const int dim : order) {
      if (count == 1) break;
      count /= std::min(size_of(overlap.dims[dim]), count);
      runs[dim].clear();
      for (const SpanPair& pair : part.dims[dim]) {
        const Span& span = pair.*side;
        for (int64_t run = 0; run < span.count; ++run)
          runs[dim].push_back(interval(span.start + run * span.step, span.length));
      }
    }
    std::vector<Interval> rows;
    for_each_combination(runs, [&](const std::vector<Span>& spans) {
      const auto [low, high] = tensor.part(spans).reach();
      rows.push_back({low, high + 1});
    });
    return rows;
  }

  // Calls `visit(overlap, part, elements, arrival)` for each message of a departure.
  template <class Visit>
  void for_each_message(const std::vector<Overlap>& overlaps, int64_t chunk, Visit visit) const {
    std::vector<Overlap::Part> leaving;
    for (const Overlap& overlap : overlaps)
      leaving.push_back(overlap.chunk(memory_.source_order, {chunk, chunks_}));
    for (int64_t arrival = 0; arrival < chunks_; ++arrival) {
      for (size_t k = 0; k < overlaps.size(); ++k) {
        const auto [part, elements] =
            common_part(overlaps[k].chunk(target_order_, {arrival, chunks_}), leaving[k]);
        if (elements > 0) visit(overlaps[k], part, elements, arrival);
      }
    }
  }

  InPlaceRoute::Departure depart(int64_t chunk) {
    InPlaceRoute::Departure step;
    int64_t used = 0;
    for_each_message(
        transfers_.sends, chunk,
        [&](const Overlap& overlap, const Overlap::Part& part, int64_t elements,
            int64_t /*arrival*/) {
          LocalMessage message =
              leaves_ ? in_tensor(overlap, source_, kSender)
                      : bags_.outbox.at(std::exchange(used, used + elements), elements);
          if (only_scratch_) return;
          if (!leaves_)
            append(step.packed, message_storage(overlap.within(part), kSender, source_.extents,
                                                wire_order_, message.buffer, message.address));
          for (const int peer : overlap.peers) {
            message.peer = peer;
            step.messages.sends.push_back(message);
          }
        });
    Intervals left;
    for (const Overlap& overlap : transfers_.sends) {
      for (const Interval& rows :
           rows_of(overlap, kSender, memory_.source, memory_.source_order, chunk))
        left.add(rows);
    }
    for (const Interval& rows : left.within({0, chunks_ == 1 ? 0 : INT64_MAX})) {
      free_.add({ceil_div(rows.begin * memory_.source_size, size()),
                 std::min(rows.end * memory_.source_size / size(), memory_.all.elements)});
    }
    for_each_message(
        transfers_.receives, chunk,
        [&](const Overlap& overlap, const Overlap::Part& part, int64_t elements, int64_t arrival) {
          LocalMessage message =
              lands_    ? in_tensor(overlap, target_, kReceiver)
              : leaves_ ? bags_.outbox.at(std::exchange(used, used + elements), elements)
                        : park(elements, arrival);
          message.peer = overlap.peers[0];
          step.messages.receives.push_back(message);
          if (!only_scratch_) blocks_[arrival].push_back(overlap.within(part));
        });
    return step;
  }

  LocalMessage park(int64_t elements, int64_t arrival) {
    const Interval place = free_.take_first(elements, elements);
    std::vector<Interval>& places = parked_[arrival];
    if (places.empty() || places.back().end != place.begin) places.push_back({place.begin, 0});
    places.back().end = place.end;
    return at(place);
  }

  void copy(LocalMessage from, LocalMessage to, Messages& copies) const {
    from.peer = to.peer = rank_;
    copies.sends.push_back(from);
    copies.receives.push_back(to);
  }

  // Moves what later arrivals need out of the `rows`, which are not free.
  void evict(const Intervals& rows, int64_t chunk, Messages& copies) {
    for (int64_t later = chunk + 1; later < chunks_; ++later) {
      for (Interval rest : std::exchange(parked_[later], {})) {
        std::vector<Interval>& places = parked_[later];
        for (Interval hit : rows.within(rest)) {
          if (hit.begin > rest.begin) places.push_back({rest.begin, hit.begin});
          for (rest.begin = hit.end; hit.size() > 0; hit.begin += places.back().size()) {
            places.push_back(free_.take_first(1, hit.size()));
            copy(at({hit.begin, hit.begin + places.back().size()}), at(places.back()), copies);
          }
        }
        if (rest.size() > 0) places.push_back(rest);
      }
    }
  }

  InPlaceRoute::Arrival arrive(int64_t chunk) {
    InPlaceRoute::Arrival step;
    int64_t used = 0;
    for (const Interval& place : parked_[chunk]) {
      copy(at(place), bags_.outbox.at(std::exchange(used, used + place.size()), place.size()),
           step.copies);
      free_.add(place);
    }
    if (only_scratch_) return step;
    Piece tensor = *target_.tensor;
    tensor.base = tensor.base - memory_.all.address;
    Intervals rows;
    for (const Overlap& overlap : transfers_.receives) {
      const Overlap part = overlap.within(overlap.chunk(target_order_, {chunk, chunks_}));
      append(step.places, storage_within(part, *target_.tensor, kReceiver, kReceiver));
      for (Interval range : rows_of(overlap, kReceiver, tensor, target_order_, chunk)) {
        range.end = std::min(range.end, memory_.all.elements);
        rows.add(range);
        free_.remove(range);
      }
    }
    evict(rows, chunk, step.copies);
    used = 0;
    for (const Overlap& block : blocks_[chunk]) {
      const LocalMessage message =
          bags_.outbox.at(std::exchange(used, used + block.elements()), block.elements());
      append(step.arrived, message_storage(block, kReceiver, target_.extents, wire_order_,
                                           message.buffer, message.address));
    }
    return step;
  }

  const RouteEnd& source_;
  const RouteEnd& target_;
  const CommonMemory& memory_;
  int rank_;
  int64_t chunks_;
  Mailbags& bags_;
  RankTransfers transfers_;
  std::vector<int> target_order_, wire_order_;
  // Whether messages arrive in their places, or else leave from theirs.
  bool lands_ = false, leaves_ = false;
  bool only_scratch_ = false;
  Intervals free_;
  // For each arrival: where its messages are, one after another, and what they hold.
  std::vector<std::vector<Interval>> parked_;
  std::vector<std::vector<Overlap>> blocks_;
};

}  // namespace

InPlaceRoute plan_in_place(const RouteEnd& source, const RouteEnd& target, const Shape& shape,
                           int rank, const CommonMemory& memory, int64_t chunks, Mailbags& bags,
                           bool only_scratch) {
  return InPlacePlanner(source, target, shape, rank, memory, chunks, bags).run(only_scratch);
}

}  // namespace meshfuse
