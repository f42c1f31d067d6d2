#include "reshard/message.h"

#include <algorithm>

namespace meshfuse {

void Messages::send(const LocalMessage& message, int peer) {
  if (message.elements > 0) sends.emplace_back(message).peer = peer;
}

void Messages::receive(const LocalMessage& message, int peer) {
  if (message.elements > 0) receives.emplace_back(message).peer = peer;
}

LocalMessage Mailbag::at(int64_t address, int64_t elements) {
  if (!buffer_) {
    buffer_ = static_cast<BufferId>(buffers_.size());
    buffers_.push_back({type_, 0, 0});
  }
  buffers_[*buffer_].end = std::max(buffers_[*buffer_].end, address + elements);
  return {0, *buffer_, address, elements};
}

LocalMessage Mailbag::reserve(int64_t elements) {
  // Padding is to be a small part of any message.
  const int64_t size = size_of(type_);
  const int64_t alignment = elements * size >= 16 * kBufferAlignment ? kBufferAlignment
                            : elements * size >= 16 * kVectorBytes   ? kVectorBytes
                                                                     : size;
  used_ = round_up(used_, alignment / size);
  return append(elements);
}

Storage Port::storage_of(const LocalMessage& message, const Overlap& overlap) const {
  // Each dimension's spans lie one after another.
  std::vector<std::vector<std::pair<Int, Piece::Dim>>> placed(extents.size());
  Int stride = 1;
  for (const auto& dim : std::views::reverse(wire_order)) {
    int64_t length = 0;
    for (const SpanPair& pair : overlap.dims[dim]) {
      const Span& span = pair.*side;
      const Int run_stride = span.count > 1 ? stride * Int(span.length, true) : 0;
      placed[dim].emplace_back(stride * Int(length, true), Piece::Dim{span, stride, run_stride});
      length += span.size();
    }
    stride = stride * (length == extents[dim].value ? extents[dim] : Int(length, true));
  }
  Storage storage;
  for_each_combination(placed, [&](const auto& choice) {
    Piece piece = {message.buffer, {message.address, true}, {}};
    for (const auto& [offset, dim] : choice) {
      piece.base = piece.base + offset;
      piece.dims.push_back(dim);
    }
    storage.push_back(std::move(piece));
  });
  return storage;
}

Storage storage_within(const Overlap& overlap, const Piece& tensor, End home, End end) {
  Storage storage;
  for_each_combination(overlap.dims, [&](const std::vector<SpanPair>& pairs) {
    const std::vector<Span> spans = mapped(pairs, [&](const SpanPair& pair) { return pair.*home; });
    Piece piece = tensor.part(spans);
    for (size_t d = 0; d < pairs.size(); ++d) piece.dims[d].span = pairs[d].*end;
    storage.push_back(std::move(piece));
  });
  return storage;
}

std::optional<LocalMessage> Port::in_tensor(const Overlap& overlap) const {
  if (!tensor) return std::nullopt;
  const Storage actual = storage_within(overlap, *tensor, side, side);
  const LocalMessage message = {0, tensor->buffer, actual[0].base.value, overlap.elements()};
  const Storage wanted = storage_of(message, overlap);
  for (size_t p = 0; p < actual.size(); ++p) {
    if (actual[p].base.value != wanted[p].base.value) return std::nullopt;
    for (size_t d = 0; d < wire_order.size(); ++d) {
      const Piece::Dim& has = actual[p].dims[d];
      const Piece::Dim& needs = wanted[p].dims[d];
      if ((has.span.length > 1 && has.stride.value != needs.stride.value) ||
          has.run_stride.value != needs.run_stride.value)
        return std::nullopt;
    }
  }
  return message;
}

bool Port::holds_all(const std::vector<Overlap>& overlaps) const {
  const auto holds = [&](const Overlap& overlap) { return in_tensor(overlap).has_value(); };
  return tensor && std::ranges::all_of(overlaps, holds);
}

}  // namespace meshfuse
