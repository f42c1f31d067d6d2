#include "access/piece_table.h"

#include <algorithm>

#include "access/storage.h"

namespace meshfuse {

Expr PieceTable::column(const std::vector<Int>& values) {
  MF_ASSERT(values.size() == pieces_);
  int64_t divisor = kSectorBytes;
  bool run_time = false;
  for (const Int& value : values) {
    divisor = std::gcd(divisor, value.value);
    run_time = run_time || value.run_time;
  }
  const auto reduced = mapped(values, [&](Int value) { return value.value / divisor; });
  const auto [low, high] = std::ranges::minmax(reduced);
  if (low == high) return pool_->constant({values[0].value, run_time});
  Expr& variable = columns_[reduced];
  if (!variable) variable = pool_->variable(formatted("column{}", columns_.size()), {low, high});
  return variable * divisor;
}

std::optional<std::vector<int64_t>> PieceTable::values_of(Expr expr) const {
  const auto is_column = [&](const Atom* variable) {
    return std::ranges::any_of(
        columns_, [&](const auto& entry) { return entry.second.as_atom() == variable; });
  };
  if (columns_.empty() || !std::ranges::all_of(expr.atoms(AtomKind::Variable), is_column) ||
      !expr.atoms(AtomKind::Lookup).empty())
    return std::nullopt;
  return mapped(sequence(pieces_), [&](int piece) { return at(piece)(expr); });
}

Evaluation PieceTable::at(size_t piece) const {
  Evaluation evaluation;
  for (const auto& [values, column] : columns_) evaluation.set(column, values[piece]);
  return evaluation;
}

}  // namespace meshfuse
