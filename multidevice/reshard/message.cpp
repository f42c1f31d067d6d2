#include "reshard/message.h"

namespace meshfuse {

Storage message_storage(const Overlap& overlap, End end, const Extents& extents,
                        const std::vector<int>& wire_order, BufferId buffer, int64_t base) {
  // Each dimension's spans lie one after another.
  std::vector<std::vector<std::pair<Int, Piece::Dim>>> placed(extents.size());
  Int stride = 1;
  for (auto dim = wire_order.rbegin(); dim != wire_order.rend(); ++dim) {
    int64_t length = 0;
    for (const SpanPair& pair : overlap.dims[*dim]) {
      const Span& span = pair.*end;
      const Int run_stride = span.count > 1 ? stride * Int(span.length, true) : 0;
      placed[*dim].emplace_back(stride * Int(length, true), Piece::Dim{span, stride, run_stride});
      length += span.size();
    }
    stride = stride * (length == extents[*dim].value ? extents[*dim] : Int(length, true));
  }
  Storage storage;
  for_each_combination(placed, [&](const auto& choice) {
    Piece piece = {buffer, {base, true}, {}};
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
    std::vector<Span> spans;
    spans.reserve(pairs.size());
    for (const SpanPair& pair : pairs) spans.push_back(pair.*home);
    Piece piece = tensor.part(spans);
    for (size_t d = 0; d < pairs.size(); ++d) piece.dims[d].span = pairs[d].*end;
    storage.push_back(std::move(piece));
  });
  return storage;
}

std::optional<int64_t> message_address(const Overlap& overlap, const Piece& tensor, End home,
                                       const std::vector<int>& wire_order) {
  const Storage actual = storage_within(overlap, tensor, home, home);
  const int64_t address = actual[0].base.value;
  const Storage wanted = message_storage(overlap, home, Extents(wire_order.size()), wire_order,
                                         tensor.buffer, address);
  for (size_t p = 0; p < actual.size(); ++p) {
    if (actual[p].base.value != wanted[p].base.value) return std::nullopt;
    for (size_t d = 0; d < wire_order.size(); ++d) {
      const Piece::Dim& has = actual[p].dims[d];
      const Piece::Dim& needs = wanted[p].dims[d];
      if ((has.span.length > 1 && has.stride.value != needs.stride.value) ||
          has.run_stride.value != needs.run_stride.value) {
        return std::nullopt;
      }
    }
  }
  return address;
}

}  // namespace meshfuse
