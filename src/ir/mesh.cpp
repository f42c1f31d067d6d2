#include "meshfuse/mesh.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/text.h"
#include "ir/limits.h"
#include "ir/sizes.h"

namespace meshfuse {

struct Mesh::Data {
  std::string name;
  std::vector<MeshAxis> axes;
  std::vector<Size> ranks;
  // Filled once every size and rank is known.
  bool bound = false;
  std::vector<int> extents{};
  int size = 0;
  std::unordered_map<int, int> position_of_rank{};

  void check_axes() const;
  void index_ranks();
  const Data& checked() const {
    MF_USER_CHECK(bound, "mesh {} has a size that is `*` or a name: bind it first", name);
    return *this;
  }
};

void Mesh::Data::check_axes() const {
  MF_USER_CHECK(!axes.empty(), "it needs an axis");
  std::set<std::string> seen;
  int open = 0;
  for (const MeshAxis& axis : axes) {
    check_name("a mesh axis", axis.name);
    MF_USER_CHECK(seen.insert(axis.name).second, "axis {} is repeated", axis.name);
    MF_USER_CHECK(axis.size || ++open == 1, "only one size may be `*`");
    MF_USER_CHECK(!axis.size || !axis.size->known() || axis.size->value() >= 1,
                  "axis {} has size {}, but needs at least one rank", axis.name,
                  axis.size->value());
  }
}

void Mesh::Data::index_ranks() {
  int64_t count = 1;
  for (const MeshAxis& axis : axes) {
    count = checked_mul(count, axis.size->value());
    MF_USER_CHECK(count <= kMaxRanks, "it has more than the limit of {} ranks", kMaxRanks);
    extents.push_back(static_cast<int>(axis.size->value()));
  }
  size = static_cast<int>(count);
  MF_USER_CHECK(ranks.empty() || std::ssize(ranks) == size, "it has {} places but lists {} ranks",
                size, ranks.size());
  for (const int64_t rank : values_of(ranks)) {
    MF_USER_CHECK(rank >= 0 && rank < kMaxRanks, "rank {} is out of range", rank);
    const int position = static_cast<int>(position_of_rank.size());
    MF_USER_CHECK(position_of_rank.emplace(rank, position).second, "rank {} is repeated", rank);
  }
  bound = true;
}

Mesh::Mesh(std::string name, std::vector<MeshAxis> axes, std::vector<Size> ranks) {
  check_name("a mesh", name);
  auto data = std::make_shared<Data>(Data{std::move(name), std::move(axes), std::move(ranks)});
  in_context("mesh " + data->name, [&] {
    data->check_axes();
    const auto has_size = [](const MeshAxis& axis) { return axis.size && axis.size->known(); };
    if (std::ranges::all_of(data->axes, has_size) &&
        std::ranges::all_of(data->ranks, &Size::known)) {
      data->index_ranks();
    }
  });
  data_ = std::move(data);
}

const std::string& Mesh::name() const { return data_->name; }
const std::vector<MeshAxis>& Mesh::axes() const { return data_->axes; }
const std::vector<Size>& Mesh::listed_ranks() const { return data_->ranks; }
int Mesh::size() const { return data_->checked().size; }
int Mesh::axis_size(int axis) const { return data_->checked().extents.at(axis); }

int Mesh::axis(const std::string& name) const {
  const int count = static_cast<int>(axes().size());
  const auto named = std::ranges::find(axes(), name, &MeshAxis::name);
  if (named != axes().end()) return static_cast<int>(named - axes().begin());
  const int from_end = name == "DIDx" ? 1 : name == "DIDy" ? 2 : name == "DIDz" ? 3 : 0;
  MF_USER_CHECK(from_end > 0 && from_end <= count, "mesh {} has no axis {}", to_string(), name);
  return count - from_end;
}

Mesh Mesh::bind(int world_size, const Sizes& sizes) const {
  Mesh mesh = *this;
  if (!data_->bound) {
    std::vector<MeshAxis> bound = axes();
    int64_t fixed = 1;
    for (MeshAxis& axis : bound) {
      if (!axis.size) continue;
      axis.size = axis.size->bind(sizes);
      fixed = checked_mul(fixed, std::max<int64_t>(axis.size->value(), 1));
    }
    const int64_t available = listed_ranks().empty() ? world_size : std::ssize(listed_ranks());
    for (MeshAxis& axis : bound) {
      if (axis.size) continue;
      MF_USER_CHECK(available % fixed == 0, "mesh {} needs a multiple of {} ranks, but has {}",
                    to_string(), fixed, available);
      axis.size = Size::at_run_time(available / fixed);
    }
    mesh = Mesh(name(), bound, to_sizes(values_of(bind_all(listed_ranks(), sizes))));
  }
  int64_t needed = mesh.size();
  for (const Size& rank : mesh.listed_ranks()) needed = std::max(needed, rank.value() + 1);
  MF_USER_CHECK(needed <= world_size, "mesh {} needs {} ranks, but the world has {}", to_string(),
                needed, world_size);
  return mesh;
}

int Mesh::rank_at(const std::vector<int>& coordinates) const {
  const std::vector<int>& extents = data_->checked().extents;
  MF_USER_CHECK(coordinates.size() == extents.size(), "mesh {} has no place {}", to_string(),
                bracketed(coordinates));
  int position = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    MF_USER_CHECK(coordinates[i] >= 0 && coordinates[i] < extents[i], "mesh {} has no place {}",
                  to_string(), bracketed(coordinates));
    position = position * extents[i] + coordinates[i];
  }
  return listed_ranks().empty() ? position : static_cast<int>(listed_ranks()[position].value());
}

std::optional<std::vector<int>> Mesh::coordinates_of(int rank) const {
  const Data& data = data_->checked();
  if (data.ranks.empty()) {
    if (rank < 0 || rank >= data.size) return std::nullopt;
    return unravel(rank, data.extents);
  }
  const auto found = data.position_of_rank.find(rank);
  if (found == data.position_of_rank.end()) return std::nullopt;
  return unravel(found->second, data.extents);
}

std::vector<int> Mesh::group(int rank, const std::string& axis_name) const {
  const int along = axis(axis_name);
  std::optional<std::vector<int>> place = coordinates_of(rank);
  MF_USER_CHECK(place, "rank {} is not in mesh {}", rank, to_string());
  std::vector<int> ranks;
  for (const int coordinate : sequence(axis_size(along))) {
    (*place)[along] = coordinate;
    ranks.push_back(rank_at(*place));
  }
  return ranks;
}

std::string Mesh::to_string() const {
  const std::string list = join(axes(), ", ", [](const MeshAxis& axis) {
    return axis.name + ": " + (axis.size ? axis.size->to_string() : "*");
  });
  return formatted("{} = ({}){}", name(), list,
                   listed_ranks().empty() ? "" : " ranks " + bracketed(listed_ranks()));
}

bool Mesh::operator==(const Mesh& other) const {
  return data_ == other.data_ || (axes() == other.axes() && listed_ranks() == other.listed_ranks());
}

}  // namespace meshfuse
