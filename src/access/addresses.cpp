#include "access/addresses.h"

#include <algorithm>

namespace meshfuse {
namespace {

using AxisOfDim = std::vector<std::optional<int>>;

// A piece of the iteration space, and for each piecewise reference the piece that holds it.
struct Cell {
  std::vector<Span> spans;
  std::map<const Reference*, const Piece*> holders;
};

// One piece that starts at index zero can be addressed at any index. A store's piece must also
// cover the iteration space, which it would otherwise narrow.
bool is_plain_tensor(const Reference& reference, const AxisOfDim& axes, const Extents& extents) {
  if (reference.storage->size() != 1) return false;
  const std::vector<Piece::Dim>& dims = reference.storage->front().dims;
  for (size_t d = 0; d < dims.size(); ++d) {
    const Span& span = dims[d].span;
    if (span.start != 0 || span.count != 1) return false;
    if (reference.is_store && span.length != extents[*axes[d]].value) return false;
  }
  return true;
}

std::vector<Cell> refine(const std::vector<Cell>& cells, const Reference& reference,
                         const AxisOfDim& axes) {
  std::vector<Cell> refined;
  for (const Cell& cell : cells) {
    for (const Piece& piece : *reference.storage) {
      std::vector<std::vector<Span>> overlaps;
      for (const Span& span : cell.spans) overlaps.push_back({span});
      for (size_t d = 0; d < axes.size(); ++d) {
        MF_ASSERT(axes[d] || reference.index[d].is(0));
        if (axes[d]) overlaps[*axes[d]] = intersect(cell.spans[*axes[d]], piece.dims[d].span);
      }
      for_each_combination(overlaps, [&](const std::vector<Span>& spans) {
        refined.push_back({spans, cell.holders});
        refined.back().holders[&reference] = &piece;
      });
    }
  }
  return refined;
}

class AddressBuilder {
 public:
  AddressBuilder(Body& body, const std::vector<Cell>& cells, const std::vector<Expr>& variables,
                 const Extents& extents)
      : body_(body), cells_(cells) {
    for (size_t axis = 0; axis < variables.size(); ++axis) {
      const auto field = [&](auto read) {
        return column([&](size_t cell) { return Int(read(cells[cell].spans[axis]), true); });
      };
      Expr length = field([](const Span& span) { return span.length; });
      if (length.is(extents[axis].value)) length = body.pool->constant(extents[axis]);
      runs_.push_back(add_axis(field([](const Span& span) { return span.count; })));
      places_.push_back(add_axis(length));
      Expr index = field([](const Span& span) { return span.start; }) + places_.back();
      if (!runs_.back().is(0)) {
        index = index + runs_.back() *
                            field([](const Span& span) { return span.count > 1 ? span.step : 0; });
      }
      within_cell_.set(variables[axis], index);
    }
  }

  Access plain(const Reference& reference) {
    const Piece& piece = reference.storage->front();
    ExprPool& pool = *body_.pool;
    Expr address = pool.constant(piece.base);
    for (size_t d = 0; d < piece.dims.size(); ++d) {
      address = address + within_cell_(reference.index[d]) * piece.dims[d].stride;
    }
    const auto [lowest, highest] = piece.reach();
    return {reference.value,
            reference.type,
            reference.is_store,
            {piece.buffer},
            pool.constant(0),
            address,
            pool.constant({lowest, true}),
            pool.constant({highest, true})};
  }

  Access piecewise(const Reference& reference, const AxisOfDim& axes) {
    std::vector<Piece> parts;
    std::vector<BufferId> buffers;
    for (const Cell& cell : cells_) {
      std::vector<Span> spans;
      for (const std::optional<int>& axis : axes)
        spans.push_back(axis ? cell.spans[*axis] : interval(0, 1));
      parts.push_back(cell.holders.at(&reference)->part(spans));
      buffers.push_back(parts.back().buffer);
    }
    std::sort(buffers.begin(), buffers.end());
    buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());

    Expr address = column([&](size_t cell) { return parts[cell].base; });
    for (size_t d = 0; d < axes.size(); ++d) {
      if (!axes[d]) continue;
      address =
          address +
          runs_[*axes[d]] * column([&](size_t cell) { return parts[cell].dims[d].run_stride; }) +
          places_[*axes[d]] * column([&](size_t cell) { return parts[cell].dims[d].stride; });
    }
    const Expr selector = column([&](size_t cell) {
      return Int(std::find(buffers.begin(), buffers.end(), parts[cell].buffer) - buffers.begin());
    });
    return {reference.value,
            reference.type,
            reference.is_store,
            buffers,
            selector,
            address,
            column([&](size_t cell) { return Int(parts[cell].reach().first, true); }),
            column([&](size_t cell) { return Int(parts[cell].reach().second, true); })};
  }

 private:
  template <class Read>
  Expr column(Read read) {
    std::vector<Int> values;
    for (size_t cell = 0; cell < cells_.size(); ++cell) values.push_back(read(cell));
    return body_.table.column(values);
  }

  Expr add_axis(Expr extent) {
    if (extent.is(1)) return body_.pool->constant(0);
    const std::string name = fmt::format("i{}", body_.axes.size());
    body_.axes.push_back({body_.pool->variable(name, {0, extent.range().high - 1}), extent});
    return body_.axes.back().variable;
  }

  Body& body_;
  const std::vector<Cell>& cells_;
  // A cyclic piece takes two body axes for one axis of the iteration space.
  std::vector<Expr> runs_, places_;
  Substitution within_cell_;
};

}  // namespace

Body assign_addresses(std::unique_ptr<ExprPool> pool, const std::vector<Expr>& variables,
                      const Extents& extents, const std::vector<Reference>& references) {
  std::vector<Cell> cells(1);
  for (const Int& extent : extents) cells[0].spans.push_back(interval(0, extent.value));
  for (const Reference& reference : references) {
    const AxisOfDim axes = plain_axes(reference.index, variables);
    if (!is_plain_tensor(reference, axes, extents)) cells = refine(cells, reference, axes);
  }
  MF_ASSERT(!cells.empty());

  PieceTable table(*pool, cells.size());
  Body body = {std::move(pool), std::move(table)};
  AddressBuilder builder(body, cells, variables, extents);
  for (const Reference& reference : references) {
    body.accesses.push_back(
        cells[0].holders.contains(&reference)
            ? builder.piecewise(reference, plain_axes(reference.index, variables))
            : builder.plain(reference));
    if (!reference.is_store) continue;
    for (const Piece& piece : *reference.storage)
      body.elements_written[piece.buffer] += piece.elements();
  }
  return body;
}

}  // namespace meshfuse
