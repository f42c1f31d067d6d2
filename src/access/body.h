#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "access/piece_table.h"
#include "access/storage.h"
#include "access/trace.h"

// What a kernel does at one point of its iteration space, before any schedule.
namespace meshfuse {

/// What an axis of an iteration space is to the reductions in it.
enum class Role : uint8_t {
  /// It tells rows apart.
  Across,
  /// It runs along each row.
  Along,
  /// It counts the parts that rows or columns are reduced in. The schedule says which is where.
  Part,
};

/// Stands for a dimension of size one.
inline constexpr int kNoAxis = -1;

/// The reductions that run over whole axes of an iteration space: along rows, or in parts down
/// columns. Any other is written out term by term.
struct Reductions {
  /// For each one, the axes of its operand's dimensions.
  std::map<ValueId, std::vector<int>> operand_axes;
  /// For each axis; empty if there are no reductions.
  std::vector<Role> roles;
  /// Whether the task takes nothing in pieces, as a row's place among the others matters to it.
  bool needs_whole_tensors = false;
  /// Where ranks must get the same bits: the axes in their declared order in memory, outermost
  /// first. The schedule may then depend on no address.
  std::optional<std::vector<int>> fixed_order;
};

/// Results that share an iteration space, on one rank.
struct Task {
  struct Result {
    ValueId value;
    /// For each of the value's dimensions, its axis of the iteration space, or kNoAxis.
    std::vector<int> axes;
    /// Only the points that these pieces hold are computed.
    Storage storage;
    /// If set, `axes` are those of this value, which the result holds in another shape.
    std::optional<ValueId> shaped_like{};
  };
  Extents extents;
  std::vector<Result> results;
  Reductions reductions{};
  /// The part of the space to compute.
  std::vector<Span> window = box_of(extents);
  /// If not empty, which of the pieces that the window falls into.
  std::vector<size_t> pieces{};
};

/// Where the values that earlier steps have written lie. All others are computed.
using Stored = std::map<ValueId, Storage>;

/// In a window, addresses so far apart are the same place at neighbouring peers.
inline constexpr int64_t kPeerStride = int64_t{1} << 44;

/// A read or write of global memory.
struct Access {
  ValueId value;
  DType type;
  bool is_store;
  /// `selector` picks the piece's buffer from these. For a window it is the peer, unless the
  /// address holds that.
  std::vector<BufferId> buffers;
  Expr selector;
  /// In elements, in terms of the body's axes and the piece table.
  Expr address;
  /// The addresses between which a load may read more than it needs.
  Expr lowest, highest;
  Conditions conditions{};
  bool is_in_window = false;
};

struct Operation {
  enum class Kind {
    Load,
    /// With an `op`, it combines its operand with what is there.
    Store,
    Constant,
    /// `number`, as a kernel argument.
    Argument,
    /// The call's scalar `which`: as i64 or f64, and its imaginary part if `number` is 1.
    Passed,
    Cast,
    Compute,
    Select,
    /// The bits that are set in either operand.
    Merge,
    /// The value of `exprs[0]`.
    Integer,
    /// Whether all `exprs` are non-negative.
    Condition,
    /// Word `exprs[1]` of Philox's block `exprs[0]`, with its operand for the seed.
    Random,
    /// Checks its operand, an id, against the size `exprs[0]` wherever the other `exprs` hold. It
    /// gives lookup atom `which` its value, and a bad id is blamed on the value `number`.
    Lookup,
    /// Combines its operand by `op`, whose identity is `number`, over the axes of role `which`.
    Reduce,
  };
  Kind kind;
  DType type;
  /// Earlier operations.
  std::vector<int> operands{};
  std::vector<Expr> exprs{};
  /// For a load or store, its access.
  int which = 0;
  Number number{};
  const ScalarOp* op = nullptr;
  /// The earlier lookups that its expressions, or its access's, use.
  std::vector<int> lookups{};

  Role over() const { return static_cast<Role>(which); }
  bool is_access() const { return kind == Kind::Load || kind == Kind::Store; }
};

/// Stands for the elements written to a buffer that already holds values, some of which change.
inline constexpr int64_t kUpdated = -1;

struct Body {
  struct Axis {
    Expr variable;
    /// May differ between pieces.
    Expr extent;
    /// The axis of the task's iteration space that it is part of.
    int task_axis;
    Role role = Role::Across;
    /// Whether each thread is to take all of it, whatever the schedule does with the others.
    bool unrolled = false;
  };
  /// Steps that the user wrote for one of the values.
  struct HandSchedule {
    ValueId value;
    /// For each of the value's dimensions, the task's axis. None unless it spans the space.
    std::optional<std::vector<int>> task_axes;
  };
  std::unique_ptr<ExprPool> pool;
  PieceTable table;
  /// The parts of one task axis are in order, outermost first.
  std::vector<Axis> axes{};
  std::vector<Access> accesses{};
  std::vector<Operation> operations{};
  /// Elements that the kernel must write to each buffer, or kUpdated.
  std::map<BufferId, int64_t> elements_written{};
  bool resizes = false;
  /// Whether its axes have roles: it reduces over some, or a result does not span them.
  bool has_rows = false;
  /// With rows, the role of each of the task's axes, even of those that are one long here.
  std::vector<Role> task_roles{};
  /// Whether it adds terms into slots by their ids.
  bool sums_segments = false;
  /// Whether it stores where keys say.
  bool scatters = false;
  /// Whether it has reductions that are written out term by term.
  bool sums_terms = false;
  /// For each task axis, the indices at which a resize op changes its source.
  std::map<int, std::set<int64_t>> seams{};
  /// For each task axis that pieces are dealt along, where the last round starts if it is not
  /// whole.
  std::map<int, int64_t> last_rounds{};
  std::vector<HandSchedule> hand_schedules{};

  /// How far the address moves for a step along an axis.
  Expr stride(const Access& access, int axis) const;
  /// How many elements an access can reach, or somewhat more.
  int64_t elements_reached(const Access& access) const;
  std::vector<int> stores() const;
  int operation_of(int access) const;
  /// The extent of its axis of parts, or 1.
  Expr parts() const;
  /// Whether it has a Reduce operation over the axes of this role.
  bool reduces(Role over) const;
  /// Which operations the given accesses need, their own included. The `tiled` loads are at hand,
  /// and their ids have been checked.
  std::vector<bool> needed_by(const std::vector<int>& wanted,
                              const std::vector<int>& tiled = {}) const;
  /// Makes two axes of one whose extent `size` divides. The inner one gets that size.
  void split_axis(int position, Int size);
  /// Rewrites every expression.
  void substitute(Substitution& substitution);
  std::string to_string() const;
};

/// The task must have a point to compute, and `needing_whole_tensors` must find nothing.
Body build_body(const Frame& frame, const Task& task, const Stored& stored);

/// Whether a task can write a result as its storage is.
bool can_write(const Task& task, const Task::Result& result, const Frame& frame);

/// The values that lie in several pieces, but that the task does not read a box at a time.
std::set<ValueId> needing_whole_tensors(const Frame& frame, const Task& task, const Stored& stored);

}  // namespace meshfuse
