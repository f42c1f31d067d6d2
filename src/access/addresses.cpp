#include "access/addresses.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "access/shifted.h"

namespace meshfuse {
namespace {

using AxisOfDim = std::vector<std::optional<int>>;

// A piece of the iteration space, and for each piecewise reference the piece that holds it.
struct Cell {
  std::vector<Span> spans;
  std::map<const Reference*, const Piece*> holders;
};

// A store's box must also cover the iteration space, which it would otherwise narrow.
bool is_plain_tensor(const Reference& reference, const AxisOfDim& axes, const Extents& extents) {
  if (!is_one_box(*reference.storage)) return false;
  const std::vector<Piece::Dim>& dims = reference.storage->front().dims;
  for (size_t d = 0; reference.is_store && d < dims.size(); ++d) {
    if (axes[d] && dims[d].span.length != extents[*axes[d]].value) return false;
  }
  return true;
}

std::vector<Cell> refine(const std::vector<Cell>& cells, const Reference& reference,
                         const AxisOfDim& axes) {
  std::vector<Cell> refined;
  for (const Cell& cell : cells) {
    for (const Piece& piece : *reference.storage) {
      bool apart = false;
      for (size_t d = 0; d < axes.size() && !apart; ++d) {
        const Span& span = piece.dims[d].span;
        apart = axes[d] && (span.start >= cell.spans[*axes[d]].end() ||
                            span.end() <= cell.spans[*axes[d]].start);
      }
      if (apart) continue;
      std::vector<std::vector<Span>> overlaps;
      for (const Span& span : cell.spans) overlaps.push_back({span});
      for (size_t d = 0; d < axes.size(); ++d) {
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

Int peer_of(const Reference& reference, const Piece& piece) {
  return {piece.peers.empty() ? 0 : piece.peers[std::min(reference.peer, piece.peers.size() - 1)],
          true};
}

class AddressBuilder {
 public:
  AddressBuilder(Body& body, const std::vector<Cell>& cells, const std::vector<Expr>& variables,
                 const Extents& extents)
      : body_(body), cells_(cells) {
    for (const int axis : sequence(variables.size())) {
      const auto field = [&](auto read) {
        return column([&](size_t cell) { return Int(read(cells[cell].spans[axis]), true); });
      };
      Expr length = field([](const Span& span) { return span.length; });
      if (length.is(extents[axis].value)) length = body.pool->constant(extents[axis]);
      runs_.push_back(add_axis(field([](const Span& span) { return span.count; }), axis));
      places_.push_back(add_axis(length, axis));
      Expr index = field([](const Span& span) { return span.start; }) + places_.back();
      if (!runs_.back().is(0)) {
        index = index + runs_.back() *
                            field([](const Span& span) { return span.count > 1 ? span.step : 0; });
      }
      note_last_round(axis);
      within_cell_.set(variables[axis], index);
    }
  }

  /// Gives the task's variables in terms of the body's axes.
  Substitution& within_cell() { return within_cell_; }

  Access plain(const Reference& reference) {
    const Piece& piece = reference.storage->front();
    ExprPool& pool = *body_.pool;
    Expr address = pool.constant(piece.base);
    for (size_t d = 0; d < piece.dims.size(); ++d) {
      address = address + reference.index[d] * piece.dims[d].stride;
    }
    const auto [lowest, highest] = piece.reach();
    return {reference.value,
            reference.type,
            reference.is_store,
            {piece.buffer},
            pool.constant(peer_of(reference, piece)),
            address,
            pool.constant({lowest, true}),
            pool.constant({highest, true})};
  }

  Access piecewise(const Reference& reference, const AxisOfDim& axes) {
    std::vector<Piece> parts;
    for (const Cell& cell : cells_) {
      std::vector<Span> spans;
      for (const std::optional<int>& axis : axes)
        spans.push_back(axis ? cell.spans[*axis] : interval(0, 1));
      parts.push_back(cell.holders.at(&reference)->part(spans));
    }
    const std::vector<BufferId> buffers(std::from_range,
                                        std::set(std::from_range, mapped(parts, &Piece::buffer)));

    Expr address = column([&](size_t cell) { return parts[cell].base; });
    for (size_t d = 0; d < axes.size(); ++d) {
      if (!axes[d]) continue;
      address =
          address +
          runs_[*axes[d]] * column([&](size_t cell) { return parts[cell].dims[d].run_stride; }) +
          places_[*axes[d]] * column([&](size_t cell) { return parts[cell].dims[d].stride; });
    }
    const Expr selector = column([&](size_t cell) {
      if (!parts[cell].peers.empty()) return peer_of(reference, parts[cell]);
      return Int(position_of(buffers, parts[cell].buffer));
    });
    const auto reach = [&](size_t cell) {
      if (reference.unshifted == nullptr) return parts[cell].reach();
      return (*reference.unshifted)[cells_[cell].holders.at(&reference) - reference.storage->data()]
          .reach();
    };
    return {reference.value,
            reference.type,
            reference.is_store,
            buffers,
            selector,
            address,
            column([&](size_t cell) { return Int(reach(cell).first, true); }),
            column([&](size_t cell) { return Int(reach(cell).second, true); })};
  }

 private:
  void note_last_round(int axis) {
    const Span& first = cells_[0].spans[axis];
    int64_t start = first.start;
    int64_t end = first.end();
    for (const Cell& cell : cells_) {
      start = std::min(start, cell.spans[axis].start);
      end = std::max(end, cell.spans[axis].end());
    }
    if (first.count > 1 && (end - start) % first.step != 0)
      body_.last_rounds[axis] = end - (end - start) % first.step;
  }

  template <class Read>
  Expr column(Read read) {
    return body_.table.column(mapped<std::vector<Int>>(sequence(cells_.size()), read));
  }

  Expr add_axis(Expr extent, int task_axis) {
    if (extent.is(1)) return body_.pool->constant(0);
    const std::string name = formatted("i{}", body_.axes.size());
    body_.axes.push_back(
        {body_.pool->variable(name, {0, extent.range().high - 1}), extent, task_axis});
    return body_.axes.back().variable;
  }

  Body& body_;
  const std::vector<Cell>& cells_;
  // A cyclic piece takes two body axes for one axis of the iteration space.
  std::vector<Expr> runs_, places_;
  Substitution within_cell_;
};

// An axis, and the size of the inner part that some address's division takes off it.
std::optional<std::pair<int, Int>> find_division(const Body& body) {
  for (const Access& access : body.accesses) {
    for (const AtomKind kind : {AtomKind::Remainder, AtomKind::Quotient}) {
      for (const Atom* atom : access.address.atoms(kind)) {
        for (const int axis : sequence(body.axes.size())) {
          const int64_t step = std::abs(atom->left.coefficient(body.axes[axis].variable).value);
          if (step == 0 || !atom->right.is_constant() || atom->right.constant().value % step != 0)
            continue;
          const Int size = floor_div(atom->right.constant(), Int(step));
          const Expr extent = body.axes[axis].extent;
          if (size.value > 1 && size.value < extent.range().high &&
              extent.known_divisor() % size.value == 0) {
            return std::pair(axis, size);
          }
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_one_box(const Storage& storage) {
  const auto from_zero = [](const Piece::Dim& dim) {
    return dim.span.start == 0 && dim.span.count == 1;
  };
  return storage.size() == 1 && std::ranges::all_of(storage[0].dims, from_zero);
}

Body assign_addresses(std::unique_ptr<ExprPool> pool, const Index& variables, const Task& task,
                      std::vector<Reference> references, std::vector<Operation> operations) {
  std::deque<Storage> shifted_storages;
  for (Reference& reference : references) {
    if (reference.is_store || is_one_box(*reference.storage)) continue;
    if (const size_t peer = reference.peer; peer > 0) {
      (reference = *(&reference - 1)).peer = peer;
      continue;
    }
    std::optional<Shifted> shifted = shifted_to(variables, task.window, reference.index,
                                                reference.conditions, *reference.storage);
    if (!shifted || (shifted->index == reference.index && reference.conditions.empty())) continue;
    reference.index = std::move(shifted->index);
    reference.unshifted = std::exchange(
        reference.storage, &shifted_storages.emplace_back(std::move(shifted->storage)));
  }
  std::vector<Cell> cells = {{task.window, {}}};
  for (const Reference& reference : references) {
    const AxisOfDim axes = plain_axes(reference.index, variables);
    // Pieces may overlap, so another peer of the same ones must not cut the cells again.
    for (Cell& cell : cells) {
      if (reference.peer > 0 && cell.holders.contains(&reference - 1))
        cell.holders[&reference] = cell.holders[&reference - 1];
    }
    if (reference.peer == 0 && !is_plain_tensor(reference, axes, task.extents))
      cells = refine(cells, reference, axes);
  }
  if (!task.pieces.empty()) cells = picked(cells, task.pieces);
  MF_ASSERT(!cells.empty());

  PieceTable table(*pool, cells.size());
  Body body = {std::move(pool), std::move(table)};
  AddressBuilder builder(body, cells, variables, task.extents);
  for (const Reference& reference : references) {
    const bool piecewise = cells[0].holders.contains(&reference);
    body.accesses.push_back(
        piecewise ? builder.piecewise(reference, plain_axes(reference.index, variables))
                  : builder.plain(reference));
    body.accesses.back().conditions = reference.conditions;
    body.accesses.back().is_in_window = !reference.storage->front().peers.empty();
    for (size_t i = 0; reference.is_store && i < cells.size(); ++i) {
      const Piece& piece =
          piecewise ? *cells[i].holders.at(&reference) : reference.storage->front();
      if (reference.peer > 0 && reference.peer >= piece.peers.size()) continue;
      int64_t points = 1;
      for (size_t axis = 0; axis < variables.size(); ++axis) {
        const auto varies = [&](Expr entry) { return entry.depends_on(variables[axis]); };
        if (std::ranges::any_of(reference.index, varies)) points *= cells[i].spans[axis].size();
      }
      body.elements_written[piece.buffer] += points;
    }
  }
  body.operations = std::move(operations);
  body.substitute(builder.within_cell());
  return body;
}

void split_axes_at_divisions(Body& body) {
  while (const auto found = find_division(body)) body.split_axis(found->first, found->second);
}

}  // namespace meshfuse
