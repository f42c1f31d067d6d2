// Parts of a rank's steps, along one dimension.
#pragma once

#include "sharding/local_program.h"

namespace meshfuse {

/// For each value, the dimension along which a part of a step needs only the same part of it; none
/// if it needs all of it.
using Needs = std::map<ValueId, std::optional<int>>;

void add_need(Needs& needs, ValueId value, std::optional<int> dim);

/// Adds the value, and all in whose memory it may lie: what it is a view of, and the source of a
/// move.
void add_need_in_place(Needs& needs, ValueId value, std::optional<int> dim, const Graph& graph);

/// What parts of `value` along `dim` need of the stored values that it is computed from.
Needs needs_of(ValueId value, std::optional<int> dim, const Stored& stored, const Graph& graph);

/// A task or a library call: the least that is cut as a whole.
class Work {
 public:
  using Steps = std::vector<LocalProgram::Step>;

  Work(const Task& task, const Stored& stored) : task_(&task), stored_(&stored) {}
  explicit Work(const LocalCall& call) : call_(&call), stored_(&call.stored) {}

  bool is_call() const { return call_ != nullptr; }
  int axes() const;
  /// What it writes, with the dimension of each that runs along an axis.
  Needs results(std::optional<int> axis) const;
  Needs needs(std::optional<int> axis, const Graph& graph) const;

  /// The steps for each list of spans along an axis; none if it cannot be cut so.
  std::optional<std::vector<Steps>> cut(int axis, const std::vector<std::vector<Span>>& chunks,
                                        const Frame& frame) const;
  LocalProgram::Step whole() const;

 private:
  const Task* task_ = nullptr;
  const LocalCall* call_ = nullptr;
  const Stored* stored_;
};

}  // namespace meshfuse
