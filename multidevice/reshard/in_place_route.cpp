#include "reshard/in_place_route.h"

#include <algorithm>
#include <utility>

#include "base/intervals.h"
#include "ir/layout.h"

namespace meshfuse {
namespace {

// A message: the part of an overlap that leaves with one departure, and is put in its place by one
// arrival.
struct Parcel {
  const Overlap& overlap;
  Overlap::Part part;
  int64_t elements, arrival;
};

class InPlacePlanner {
 public:
  InPlacePlanner(const RouteEnd& source, const RouteEnd& target, const Shape& shape, int rank,
                 const CommonMemory& memory, int64_t chunks, Mailbags& bags)
      : source_{source, kSender,
                chunks == 1 ? wire_order(source, target.layout, shape)
                            : allocation_order(target.layout, shape.size())},
        target_{target, kReceiver, source_.wire_order},
        memory_(memory),
        rank_(rank),
        chunks_(chunks),
        bags_(bags),
        transfers_(plan_transfers(source.layout, target.layout, shape, rank)),
        target_order_(allocation_order(target.layout, shape.size())),
        parked_(chunks),
        blocks_(chunks) {
    // Scratch follows the common memory, past a gap that keeps the two apart.
    free_.add({memory.all.elements + 1, INT64_MAX / 2});
    const int64_t used = memory.source.elements() == 0 ? 0 : memory.source.reach().second + 1;
    free_.add({chunks == 1 ? 0 : ceil_div(used * memory.source_size, size()), memory.all.elements});
  }

  InPlaceRoute run(bool only_scratch) {
    only_scratch_ = only_scratch;
    lands_ = chunks_ == 1 && target_.holds_all(transfers_.receives);
    leaves_ = chunks_ == 1 && !lands_ && source_.holds_all(transfers_.sends);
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

  std::vector<Parcel> parcels_of(const std::vector<Overlap>& overlaps, int64_t departure) const {
    const std::vector<Overlap::Part> leaving = mapped(overlaps, [&](const Overlap& overlap) {
      return overlap.chunk(memory_.source_order, {departure, chunks_});
    });
    std::vector<Parcel> parcels;
    for (int64_t arrival = 0; arrival < chunks_; ++arrival) {
      for (size_t k = 0; k < overlaps.size(); ++k) {
        Overlap::Part part = overlaps[k].chunk(target_order_, {arrival, chunks_});
        int64_t elements = 1;
        for (size_t dim = 0; dim < part.size(); ++dim) {
          const int64_t begin = std::max(part[dim].start, leaving[k][dim].start);
          const int64_t end = std::min(part[dim].end(), leaving[k][dim].end());
          part[dim] = interval(begin, std::max<int64_t>(end - begin, 0));
          elements *= part[dim].length;
        }
        if (elements > 0) parcels.push_back({overlaps[k], std::move(part), elements, arrival});
      }
    }
    return parcels;
  }

  Route depart(int64_t chunk) {
    Route step;
    step.undelivered.emplace();
    bags_.outbox.clear();
    for (const auto& [overlap, part, elements, arrival] : parcels_of(transfers_.sends, chunk)) {
      const LocalMessage message =
          leaves_ ? *source_.in_tensor(overlap) : bags_.outbox.append(elements);
      if (only_scratch_) continue;
      if (!leaves_) append(step.packed, source_.storage_of(message, overlap.within(part)));
      for (const int peer : overlap.peers) step.messages.send(message, peer);
    }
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
    for (const auto& [overlap, part, elements, arrival] : parcels_of(transfers_.receives, chunk)) {
      const LocalMessage message = lands_    ? *target_.in_tensor(overlap)
                                   : leaves_ ? bags_.outbox.append(elements)
                                             : park(elements, arrival);
      step.messages.receive(message, overlap.peers[0]);
      if (!only_scratch_) blocks_[arrival].push_back(overlap.within(part));
    }
    return step;
  }

  LocalMessage park(int64_t elements, int64_t arrival) {
    const Interval place = free_.take_first(elements, elements);
    std::vector<Interval>& places = parked_[arrival];
    if (places.empty() || places.back().end != place.begin) places.push_back({place.begin, 0});
    places.back().end = place.end;
    return at(place);
  }

  void copy(const LocalMessage& from, const LocalMessage& to, Messages& copies) const {
    copies.send(from, rank_);
    copies.receive(to, rank_);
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

  Route arrive(int64_t chunk) {
    Route step;
    bags_.outbox.clear();
    for (const Interval& place : parked_[chunk]) {
      copy(at(place), bags_.outbox.append(place.size()), step.messages);
      free_.add(place);
    }
    if (only_scratch_) return step;
    Piece tensor = *target_.tensor;
    tensor.base = tensor.base - memory_.all.address;
    Storage& places = step.undelivered.emplace();
    Intervals rows;
    for (const Overlap& overlap : transfers_.receives) {
      const Overlap part = overlap.within(overlap.chunk(target_order_, {chunk, chunks_}));
      append(places, storage_within(part, *target_.tensor, kReceiver, kReceiver));
      for (Interval range : rows_of(overlap, kReceiver, tensor, target_order_, chunk)) {
        range.end = std::min(range.end, memory_.all.elements);
        rows.add(range);
        free_.remove(range);
      }
    }
    evict(rows, chunk, step.messages);
    bags_.outbox.clear();
    for (const Overlap& block : blocks_[chunk])
      append(step.arrived, target_.storage_of(bags_.outbox.append(block.elements()), block));
    return step;
  }

  Port source_, target_;
  const CommonMemory& memory_;
  int rank_;
  int64_t chunks_;
  Mailbags& bags_;
  RankTransfers transfers_;
  std::vector<int> target_order_;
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
