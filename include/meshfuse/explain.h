#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "meshfuse/fusion.h"

namespace meshfuse {

/// A plan as one rank runs it.
struct Explanation {
  struct NamedValue {
    DType type;
    Shape shape;
    Layout layout;
    LocalShape local_shape;
    std::vector<int64_t> strides;
    /// Device axes as "DIDx(i0):4", then local ones as "i0:256".
    std::vector<std::string> loop, allocation;
    std::string reason;
  };
  struct Step {
    /// "kernel", "collective" or "library".
    std::string kind;
    /// The scheduler, the collective, or the op.
    std::string name;
    std::string reason;
    std::vector<std::string> reads{}, writes{};

    /// Why the kernel writes those values that are no outputs.
    std::map<std::string, std::string> boundaries{};
    /// Elements in one memory instruction, for each named tensor that the kernel reads or writes.
    std::map<std::string, int> vector{};
    /// Why each of those is no wider.
    std::map<std::string, std::string> limits{};
    /// Bounds conditions left, counted once for each access.
    int guards = 0;
    int64_t blocks = 0, threads = 0, shared_bytes = 0, pieces = 0;
    /// Each stage's loop domain.
    std::vector<std::string> stages{};
    std::string cuda{};

    int64_t bytes_sent = 0, bytes_received = 0;
  };

  int ranks = 1;
  int rank = 0;
  /// An output is listed as it is delivered.
  std::map<std::string, NamedValue> values;
  std::vector<Step> steps;
  /// Bytes that reach a rank from another, summed over all ranks.
  int64_t wire_bytes = 0;
  int64_t workspace_bytes = 0;
  /// The least that this rank must move: what it needs of its inputs once, and its outputs once.
  int64_t floor_bytes = 0;

  std::string to_string() const;
  /// With `cuda`, each kernel's source is included.
  std::string to_json(bool cuda = false) const;
  /// The steps and the values between them, for Graphviz.
  std::string to_dot() const;
};

struct ExplainOptions {
  /// By default the fewest that the meshes fit.
  std::optional<int> ranks{};
  int rank = 0;
  Sizes sizes{};
  /// As in WorldOptions, but "auto" is "nccl".
  std::string transport = "auto";
  std::optional<int64_t> scratch_limit{};
  int ranks_per_host = 8;
  int64_t overlap_bytes = 0;
};

/// A table of which ranks hold which parts of a tensor. The layout must be bound.
std::string draw(const Layout& layout, const Shape& shape);

/// Plans for an H100. Needs no GPU and starts no ranks.
Explanation explain(const Fusion& fusion, const ExplainOptions& options = {});

}  // namespace meshfuse
