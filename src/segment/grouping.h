#pragma once

#include "segment/root_trace.h"

namespace meshfuse {

/// Puts the roots of one phase together where they read or compute a whole value in common.
class Grouping {
 public:
  Grouping(const Graph& graph, const GpuProperties& gpu);

  /// With a `reshard`, the root is written into its messages. Returns its group.
  size_t add(const RootTrace& trace, std::optional<ValueId> reshard);
  /// The groups so far. The next root starts another phase.
  std::vector<RootGroup> take();

 private:
  // Adds a root whose axes are `images` in the group, unless one kernel cannot do both.
  bool join(RootGroup& group, const RootGroup& alone, std::vector<int>& images) const;
  std::optional<std::string> form_if_small(const RootGroup& alone) const;
  bool assign_roles(RootGroup& group, int part) const;
  bool is_in_order(const RootGroup& group, const Root& root) const;
  void fix_order(RootGroup& group) const;

  const Graph& graph_;
  const GpuProperties& gpu_;
  std::set<ValueId> has_own_part_;
  std::vector<RootGroup> groups_;
  // For a value: the groups that have it, each with the axes along which it does.
  std::map<ValueId, std::map<size_t, std::vector<int>>> holders_;
  std::map<std::string, size_t> small_groups_;
};

}  // namespace meshfuse
