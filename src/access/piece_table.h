#pragma once

#include <map>
#include <optional>
#include <vector>

#include "index/expr.h"

namespace meshfuse {

/// The numbers that differ between a kernel's pieces. Each block reads its piece's row.
class PieceTable {
 public:
  PieceTable(ExprPool& pool, size_t pieces) : pool_(&pool), pieces_(pieces) {}

  size_t pieces() const { return pieces_; }

  /// An expression that is `values[p]` in piece p: a constant if they agree, and else a column's
  /// variable times the power of two that they share.
  Expr column(const std::vector<Int>& values);
  /// Its value in each piece. None if it has a variable that is no column.
  std::optional<std::vector<int64_t>> values_of(Expr expr) const;
  /// Each one's values, and its variable.
  const std::map<std::vector<int64_t>, Expr>& columns() const { return columns_; }
  /// Gives each column's variable its value in one piece.
  Evaluation at(size_t piece) const;

 private:
  ExprPool* pool_;
  size_t pieces_;
  std::map<std::vector<int64_t>, Expr> columns_;
};

}  // namespace meshfuse
