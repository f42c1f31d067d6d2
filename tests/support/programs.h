#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <meshfuse/meshfuse.h>

#include <random>
#include <string>
#include <vector>

#include "base/check.h"

// What the tests share.
namespace meshfuse {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
/// A mesh of all the ranks.
inline const std::string kLine = "mesh m = (x: *)\n";

using Numbers = std::vector<int64_t>;

/// The message of the exception that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// Runs a program on seeded inputs, and checks it against the reference. Collective.
Plan run_checked(const World& world, const std::string& text, const Sizes& sizes = {});

/// As `run_checked`, and the transport must count the bytes that the plan states. Returns this
/// rank's plan for NCCL, whatever the world's transport is.
Explanation run_counted(const World& world, const std::string& text);

/// `names`, or nothing on one rank.
std::string if_sharded(const World& world, const std::string& names);
std::string layout_of(const Explanation& plan, const std::string& name);

/// Runs a program on whole tensors, and returns its whole outputs. Collective.
Arrays run_on(const World& world, const std::string& text, const Arrays& inputs);

/// One rank on the host executor, with its checks on.
World checked_host();

Explanation explain_text(const std::string& text, int ranks = 1, const Sizes& sizes = {},
                         int rank = 0);

/// The steps' schedulers and collectives, such as "transpose all_to_all pointwise".
std::string step_names(const Explanation& explanation);
/// The collectives alone.
std::string collective_names(const Explanation& explanation);

/// The elements repeat if there are too few.
Array array_of(DType type, const Shape& shape, const std::vector<double>& elements);
std::vector<double> elements_of(const Array& array);

/// Holds each element's row-major position.
Array iota_array(DType type, const Shape& shape);

/// A one-rank program that permutes input a into output b.
std::string permutation_program(std::string_view type, const Numbers& shape,
                                const std::vector<int>& dims);

/// Leaves a sum pending over every mesh axis that splits nothing.
inline void make_partial(Layout& layout) {
  if (!layout.mesh) return;
  for (const MeshAxis& axis : layout.mesh->axes()) layout.partial.push_back(axis.name);
  for (const std::vector<Split>& splits : layout.splits) {
    for (const Split& split : splits) std::erase(layout.partial, split.axis);
  }
}

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool one_in(int odds) { return between(1, odds) == 1; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }
  std::vector<int> permutation(size_t count);
  /// A mesh of some or all of a world's ranks, in any order.
  Mesh mesh(const std::string& name, int world_size);
  /// Splits of every kind, and an order.
  Layout layout(const Mesh& mesh, const Shape& shape);

 private:
  std::mt19937_64 engine_;
};

/// The global indices along one dimension that the rank at `place` owns, from the kinds'
/// definitions.
Numbers owned_by_definition(const Layout& layout, int dim, int64_t extent,
                            const std::vector<int>& place);

}  // namespace meshfuse
