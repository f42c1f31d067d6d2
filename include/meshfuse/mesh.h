#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "meshfuse/size.h"

namespace meshfuse {

struct MeshAxis {
  std::string name;
  /// None stands for `*`: the rest of the world.
  std::optional<Size> size;

  bool operator==(const MeshAxis&) const = default;
};

/// Ranks arranged on named axes, in row-major order.
class Mesh {
 public:
  /// With no `ranks` the mesh holds ranks 0, 1, 2 and so on.
  Mesh(std::string name, std::vector<MeshAxis> axes, std::vector<Size> ranks = {});

  const std::string& name() const;
  const std::vector<MeshAxis>& axes() const;
  const std::vector<Size>& listed_ranks() const;
  /// The position of the axis called `name`. DIDx is the last axis, then DIDy and DIDz.
  int axis(const std::string& name) const;

  /// Gives `*` and size names their values. Throws if the mesh does not fit the world.
  Mesh bind(int world_size, const Sizes& sizes = {}) const;

  // The calls below need every size known.
  int size() const;
  int axis_size(int axis) const;
  int rank_at(const std::vector<int>& coordinates) const;
  /// None for a rank outside the mesh.
  std::optional<std::vector<int>> coordinates_of(int rank) const;
  /// The ranks that differ from `rank` only along one axis, in that axis's order.
  std::vector<int> group(int rank, const std::string& axis_name) const;

  /// As a program declares it: `m = (y: 2, x: *)`.
  std::string to_string() const;
  /// Compares axes and ranks, not the mesh's name.
  bool operator==(const Mesh& other) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace meshfuse
