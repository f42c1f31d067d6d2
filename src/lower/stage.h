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

  void copy(int access);
  void compute(const std::vector<int>& stores);

 private:
  // A position among the combinations of the unrolled loops' iterations, in row-major order.
  using Point = int64_t;

  int64_t iteration(int loop, Point point) const {
    return point / steps_[loop] % planned_.loops[loop].extent;
  }
  int64_t lane_of(const VectorAccess& vector, Point point) const {
    return vector.loop ? iteration(*vector.loop, point) % vector.lanes : 0;
  }
  Point first_lane(const VectorAccess& vector, Point point) const {
    return vector.loop ? point - lane_of(vector, point) * steps_[*vector.loop] : point;
  }

  Substitution substitution(int operation, Point point, const VectorAccess* vector = nullptr);
  std::optional<Register> guard(const Conditions& conditions, Substitution& at);
  int kernel_buffer(BufferId buffer, const Access& access);
  std::optional<Instruction> address(Opcode opcode, int access, Substitution& at,
                                     int64_t vectors_ahead = 0);
  std::vector<Register> load_vector(int access, Substitution& at, int64_t vectors_ahead);

  Register value(int operation, Point point);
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
  // For each access, its operation.
  std::vector<int> operation_of_;
  // By point, then operation.
  std::vector<Register> values_;
  // By access and the point of the vector's first lane.
  std::map<std::pair<int, Point>, std::vector<Register>> vectors_;
  // By what is read, the width, the address and the guards.
  std::map<std::array<int, 6>, Register> distinct_loads_;
  std::set<std::pair<Register, Register>> reports_;
};

}  // namespace meshfuse
