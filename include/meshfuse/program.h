#pragma once

#include <map>
#include <memory>
#include <string>

#include "meshfuse/explain.h"
#include "meshfuse/fusion.h"
#include "meshfuse/tensor.h"

namespace meshfuse {

class Executor;

/// A program compiled for one set of sizes. Copies share the compiled work, but not the bindings.
class Plan {
 public:
  explicit Plan(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  const World& world() const;
  const std::map<std::string, TensorSpec>& inputs() const;
  const std::map<std::string, TensorSpec>& outputs() const;
  /// The input in whose memory an output is delivered, if any.
  std::optional<std::string> goes_into(const std::string& output) const;
  /// Every size name and mesh axis, with its value.
  const Sizes& sizes() const;
  /// For tensors that are stored as their layouts say.
  int64_t workspace_bytes() const;
  Explanation explain() const;

  /// Gives an input, such as a weight, to every later run.
  void bind_input(const std::string& name, const Tensor& tensor);
  /// Has every later run write an output here. It must overlap no other tensor of the run.
  void bind_output(const std::string& name, const Tensor& tensor);
  /// Has later runs use the caller's device memory, aligned to 256 bytes, in place of the world's.
  void bind_workspace(void* memory, int64_t bytes);

  /// Puts the work in the world's stream and returns the outputs. Collective.
  Tensors run(const Tensors& inputs = {}, const Scalars& scalars = {}) const;

  const Executor& executor() const { return *executor_; }

 private:
  std::shared_ptr<Executor> executor_;
  Tensors bound_inputs_, bound_outputs_;
  std::shared_ptr<std::byte> workspace_;
  int64_t workspace_size_ = 0;
};

/// A fusion on a world. It keeps a plan for each set of sizes that it has met.
class Program {
 public:
  /// Later changes to `fusion` do not reach the program.
  Program(const Fusion& fusion, World world);

  /// Compiles and connects without running. Inputs' global `shapes` may stand in for `sizes`.
  /// Collective: an error on any rank is thrown on all, and the world stays usable.
  Plan prepare(const Sizes& sizes = {}, const std::map<std::string, Shape>& shapes = {});

  /// Prepares for the inputs' global shapes if it has not yet, and runs. Collective.
  Tensors operator()(const Tensors& inputs, const Scalars& scalars = {}, const Sizes& sizes = {});

 private:
  Plan find_plan(const Sizes& sizes, const std::map<std::string, Shape>& shapes,
                 const Tensors* inputs, const Scalars* scalars);

  std::shared_ptr<const Graph> graph_;
  World world_;
  std::map<std::pair<Sizes, std::map<std::string, Shape>>, Plan> plans_;
  // The last call's sizes and plan, which the next is likely to need.
  std::optional<std::pair<Sizes, Plan>> latest_;
};

}  // namespace meshfuse
