#pragma once

#include <map>
#include <string>
#include <vector>

#include "meshfuse/tensor.h"
#include "runtime/loaded_plan.h"
#include "runtime/world_state.h"

namespace meshfuse {

/// One rank's compiled program for one set of sizes. It plans again, with no communication, for
/// each new combination of strides and alignments.
class Executor {
 public:
  struct Workspace {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  /// Makes the part of the plan that all ranks share.
  Executor(World world, const Graph& graph, Sizes sizes, const Machine& machine, int tag);

  const SharedPlan& shared() const { return shared_; }
  const Sizes& sizes() const { return sizes_; }
  const std::map<std::string, TensorSpec>& inputs() const { return inputs_; }
  const std::map<std::string, TensorSpec>& outputs() const { return outputs_; }
  const World& world() const { return world_; }
  /// In the ranks' ledgers.
  int tag() const { return tag_; }

  /// Compiles for these inputs, or with none for tensors that are stored as their layouts say.
  const RankPlan& compile(const Tensors* inputs);
  /// Throws unless `tensor` can be the input or output called `name`.
  void check(bool is_output, const std::string& name, const Tensor& tensor) const;
  /// Throws unless there is a fitting value for each scalar, and no other.
  std::map<ValueId, Number> checked_scalars(const Scalars& scalars) const;
  /// `supplied` holds the outputs that the caller brings. With no memory in `workspace`, the
  /// world's is used.
  Tensors run(const Tensors& inputs, const Scalars& scalars, const Tensors& supplied,
              const Workspace& workspace);

 private:
  struct Argument {
    std::string name;
    LocalBox share;
    /// As its layout stores it.
    std::shared_ptr<const TensorForm> declared;
    // The cells on each side of it that an output has filled, if it has any.
    Shape halo{};
    // As `declared`, but with all the room of the input that the last call put it in.
    std::shared_ptr<const TensorForm> roomy{};
    // The argument whose memory it shares, by `into`.
    std::optional<size_t> twin{};
    // Whether a window may be the tensor itself, and whether peers could not use the last call's.
    bool is_shown = false, is_hidden = false;
    // What the last call gave, and the bytes that that reaches from its index zero.
    std::shared_ptr<const TensorForm> form{};
    int64_t misalignment = 0, low = 0, high = 0;
    const Tensor* tensor = nullptr;
  };

  void take_inputs(const Tensors& inputs);
  void take(size_t position, const Tensor& tensor);
  void check_apart(std::string_view name, const std::byte* start, int64_t bytes,
                   const Argument* itself) const;
  Tensor output_for(size_t position);
  void note_shown_arguments();
  bool is_hidden(const Argument& argument) const;
  void settle_with_peers(const Tensors& supplied);
  LoadedPlan& plan_for(size_t given);

  World world_;
  Sizes sizes_;
  SharedPlan shared_;
  int tag_;
  // For profilers.
  std::string name_;
  bool has_twins_ = false;
  bool is_settled_ = true;
  std::map<std::string, TensorSpec> inputs_, outputs_;
  // The inputs and then the outputs.
  std::vector<Argument> arguments_;
  std::vector<ValueId> scalars_;
  /// The integer types that scalars must fit, each with a node that converts to it.
  std::map<std::pair<ValueId, DType>, const Node*> conversions_;
  std::vector<View> default_views_;
  std::map<std::vector<View>, LoadedPlan> plans_;
  // The last call's, until an argument changes its form or alignment.
  LoadedPlan* latest_ = nullptr;
  std::vector<LoadedPlan::Memory> memories_;
};

}  // namespace meshfuse
