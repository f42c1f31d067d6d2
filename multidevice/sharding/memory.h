#pragma once

#include "sharding/local_program.h"

namespace meshfuse {

/// A rank's program as it grows, with where each value lies so far.
class LocalMemory {
 public:
  /// `views` has the inputs and then the outputs.
  LocalMemory(const Frame& frame, const std::vector<View>& views);

  /// Dense, in the value's order unless another is given.
  Piece add_scratch(ValueId value, const std::optional<std::vector<int>>& order = std::nullopt);
  /// Its tensor, which is new scratch if it has none yet.
  const Piece& tensor_for(ValueId value);
  /// At an offset in the scratch that peers can use.
  Piece add_exposed(ValueId value, int64_t offset);
  /// Whether a value has a tensor that can be a window as it is.
  bool is_exposed(ValueId value) const;
  /// Whether a stored value is in that very memory.
  bool lies_in(ValueId value, const Piece& piece) const;
  /// Whether an input has the strides of its layout, and that has no others than its order's.
  bool is_as_declared(ValueId value) const;
  /// If the caller holds a value otherwise than its layout says, scratch that is as it says.
  std::optional<Piece> add_scratch_as_declared(ValueId value);

  /// A task that writes one value and nothing else.
  Task task_for(ValueId value, Storage storage) const;
  /// Adds the tasks, with whatever copies it takes for them to read and write what is in pieces.
  void compute(std::vector<Task> tasks);
  /// Adds a library call, whose result later steps then read.
  void call(ValueId value, std::vector<Piece> operands, const Piece& result);
  /// Whether a piece is scratch that holds this value and no other.
  bool is_own_scratch(ValueId value, const Piece& piece) const;
  /// Has later steps read the value from a copy of it.
  void move_to(ValueId value, const Piece& piece);
  /// Adds the copies to the outputs that are written last.
  LocalProgram finish();

  const Frame& frame;
  LocalProgram program;
  /// Inputs, outputs and cuts, whether or not they are written yet.
  std::map<ValueId, Piece> tensors;
  /// What earlier steps have written.
  Stored stored;

 private:
  Piece add_buffer(ValueId value, Int base, const std::vector<Int>& strides);
  void unpack_for(const std::vector<Task>& tasks);
  Stored read_by(const std::vector<Task>& tasks) const;
  Stored read_for(std::set<ValueId> open) const;
  void add_step(std::vector<Task> tasks);

  const std::vector<View>& views_;
  std::set<ValueId> undeclared_;
  std::map<ValueId, Piece> written_last_;
};

}  // namespace meshfuse
