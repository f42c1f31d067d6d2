#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "access/piece_table.h"
#include "access/storage.h"
#include "ir/graph.h"
#include "scalar/scalar_ops.h"

// What a kernel does at one point of its iteration space, before any schedule.
namespace meshfuse {

/// One rank's part in a kernel.
struct KernelTask {
  struct Result {
    ValueId value;
    /// For each of the value's dimensions, its axis of the iteration space.
    std::vector<int> axes;
    /// Only the points that these pieces hold are computed.
    Storage storage;
  };
  Extents extents;
  std::vector<Result> results;
};

/// A read or write of global memory.
struct Access {
  ValueId value;
  DType type;
  bool is_store;
  /// `selector` picks the piece's buffer from these.
  std::vector<BufferId> buffers;
  Expr selector;
  /// In elements, in terms of the body's axes and the piece table.
  Expr address;
  /// The addresses between which a load may read more than it needs.
  Expr lowest, highest;
};

struct Operation {
  enum class Kind { Load, Store, Constant, Argument, Cast, Compute, Select };
  Kind kind;
  DType type;
  /// Earlier operations.
  std::vector<int> operands{};
  int access = 0;
  Number number{};
  const ScalarOp* op = nullptr;
};

struct Body {
  struct Axis {
    Expr variable;
    /// May differ between pieces.
    Expr extent;
  };
  std::unique_ptr<ExprPool> pool;
  PieceTable table;
  std::vector<Axis> axes{};
  std::vector<Access> accesses{};
  std::vector<Operation> operations{};
  /// Elements that the kernel must write to each buffer.
  std::map<BufferId, int64_t> elements_written{};

  /// How far the address moves for a step along an axis.
  Expr stride(const Access& access, int axis) const;
  /// Which operations the given stores need, themselves included.
  std::vector<bool> needed_by(const std::vector<int>& stores) const;
  std::string to_string() const;
};

/// Values in `stored` are read and all others computed. The task must have a point to compute.
Body build_body(const Graph& graph, const KernelTask& task,
                const std::map<ValueId, Storage>& stored);

}  // namespace meshfuse
