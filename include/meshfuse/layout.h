#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meshfuse/dtype.h"
#include "meshfuse/mesh.h"
#include "meshfuse/size.h"

namespace meshfuse {

/// How one mesh axis divides a dimension. The examples deal ten elements to four ranks.
struct Split {
  enum class Kind {
    Block,     ///< 3, 3, 3, 1
    Balanced,  ///< 3, 3, 2, 2
    Listed,    ///< as `arguments` lists
    Cyclic,    ///< blocks of `arguments[0]`, round-robin
    Repeated,  ///< blocks of the sizes in `arguments`, one for each rank, round-robin
  };
  std::string axis;
  Kind kind = Kind::Block;
  std::vector<Size> arguments{};

  bool operator==(const Split&) const = default;
};

struct Preimage;

/// Which rank owns which elements, and how a rank stores its share. Empty lists are defaults.
struct Layout {
  std::optional<Mesh> mesh;
  /// For each dimension, the splits applied to it in turn. Unused mesh axes replicate.
  std::vector<std::vector<Split>> splits;
  /// Mesh axes along which the ranks hold addends: the value is their sum.
  std::vector<std::string> partial;
  /// The op that is pending over those axes. Only values inside a plan have another than "sum".
  std::string pending = "sum";
  /// Dimensions in memory, outermost first. The default is row-major.
  std::vector<int> order;
  /// Cells reserved on both sides of each dimension, and after it.
  std::vector<Size> halo, padding;
  /// Inputs only: the local buffer is a view with these strides and this offset, in elements.
  std::vector<Size> strides;
  Size offset;
  /// Only values inside a plan have one.
  std::shared_ptr<const Preimage> preimage;

  Layout bind(int world_size, const Sizes& sizes = {}) const;
  /// As a program writes it after `on`: `m[x, _] order(1, 0)`.
  std::string to_string() const;
  bool operator==(const Layout&) const = default;
};

/// A layout in the text form, such as `on(mesh, "[x:cyclic(2), _] order(1, 0)")`.
Layout on(const Mesh& mesh, std::string_view text);

/// `count` runs of `length` consecutive indices that start `step` apart.
struct Span {
  int64_t start = 0;
  int64_t length = 0;
  int64_t step = 0;
  int64_t count = 1;

  int64_t size() const { return length * count; }
  int64_t end() const { return start + (count - 1) * step + length; }
  bool operator==(const Span&) const = default;
};

/// Pairs the indices of two spans of equal length and count, in order.
struct SpanPair {
  Span from, to;
};

/// One rank's share of a tensor.
struct LocalBox {
  /// False outside the mesh, where the share is empty.
  bool in_mesh = false;
  LocalShape sizes;
  /// For each dimension, local indices paired with global ones. Both rise together.
  std::vector<std::vector<SpanPair>> indices;
  std::vector<int64_t> strides;
  /// Elements from the start of the buffer to local index zero.
  int64_t offset = 0;
  /// Elements in the buffer, halo and padding included.
  int64_t buffer_elements = 0;

  int64_t elements() const;
  int64_t bytes(DType type) const;
  int64_t global_index(int dim, int64_t local) const;
};

/// The share of `rank`. Needs a bound layout, and no communication.
LocalBox local_box(const Layout& layout, const Shape& shape, int rank);

}  // namespace meshfuse
