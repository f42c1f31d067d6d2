#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "lower/accesses.h"
#include "lower/emitter.h"

namespace meshfuse {

/// Emits one stage, unrolled. Each operation is emitted at a point when something first needs it.
class StageLowering {
 public:
  /// `copies_pending` is whether shared memory needs a barrier before it is read.
  StageLowering(const Body& body, const PlannedStage& planned, LoweredKernel& lowered,
                Emitter& emitter, bool& copies_pending);

  /// A position among the combinations of the unrolled loops' iterations, in row-major order.
  using Point = int64_t;

  /// What has been emitted so far.
  struct Known {
    /// By point, then operation.
    std::vector<Register> values;
    /// By access and the point of the vector's first lane.
    std::map<std::pair<int, Point>, std::vector<Register>> vectors;
    /// By what is read, the width, the address and the guards.
    std::map<std::tuple<std::vector<int>, Register, int, Register, Register, Register, Register>,
             Register>
        distinct_loads;
    std::set<std::pair<Register, Register>> reports;
  };

  void copy(int access);
  void compute();
  /// Brings near what a load will read in the next of so many rounds.
  void prefetch(int access, Expr round, Expr rounds);

  // For emitting a stage piecemeal, around loops and reductions.
  Point points() const { return points_; }
  /// The point with the unrolled loops of one role at their start.
  Point first_over(Role role, Point point) const;
  /// The guard for being in the domain along one role's axes: none if the point never is, and kNone
  /// if it always is.
  std::optional<Register> inside(Role role, Point point);
  /// The guards for all the lanes from a point on being in their row, and for any. Both are kNone
  /// where the lanes must be taken one by one.
  std::pair<Register, Register> vector_inside(Point first);
  /// The iterations of the innermost loop, if that runs along rows; else 1.
  int64_t lanes_along() const;
  /// How many bounds along those axes are not proved.
  int guards_over(Role role) const;
  Register value(int operation, Point point);
  void set_value(int operation, Point point, Register value);
  const Known& known() const { return known_; }
  void forget_all_but(const Known& known) { known_ = known; }

 private:
  int64_t iteration(int loop, Point point) const {
    return point / steps_[loop] % planned_.nest.loops[loop].extent;
  }
  int64_t lane_of(const VectorAccess& vector, Point point) const {
    return vector.loop ? iteration(*vector.loop, point) % vector.lanes : 0;
  }
  Point first_lane(const VectorAccess& vector, Point point) const {
    return vector.loop ? point - lane_of(vector, point) * steps_[*vector.loop] : point;
  }

  Substitution substitution(std::optional<int> operation, Point point,
                            const VectorAccess* vector = nullptr);
  std::optional<Register> guard(const Conditions& conditions, Substitution& at);
  std::optional<Instruction> address(Opcode opcode, int access, Substitution& at,
                                     int64_t vectors_ahead = 0, Conditions conditions = {});
  std::vector<Register> load_vector(int access, Substitution& at, int64_t vectors_ahead);

  void copy_through_registers(int access);
  Register emit(int id, Point point);
  Register load(int operation, Point point);
  void store(int operation, Point point, Register stored);
  void store_vector(int access, const std::vector<Register>& elements, Substitution& at);
  void store_pair(int operation, Point first, const std::vector<Register>& a,
                  const std::vector<Register>& b);
  Register look_up(int operation, Point point, Register id);

  const Body& body_;
  const PlannedStage& planned_;
  LoweredKernel& lowered_;
  Emitter& emitter_;
  bool& copies_pending_;
  std::vector<int64_t> steps_;
  Point points_ = 1;
  Known known_;
};

}  // namespace meshfuse
