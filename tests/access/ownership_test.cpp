#include "access/span.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

Numbers indices_of(const LocalBox& box, int dim) {
  Numbers indices;
  for (int64_t i = 0; i < box.sizes[dim]; ++i) indices.push_back(box.global_index(dim, i));
  return indices;
}

Numbers indices_of(const std::vector<Span>& spans) {
  Numbers indices;
  for (const Span& span : spans) {
    for (int64_t i = 0; i < span.size(); ++i)
      indices.push_back(span.start + i / span.length * span.step + i % span.length);
  }
  std::ranges::sort(indices);
  return indices;
}

TEST(LocalBox, DealsTenElementsToFourRanks) {
  const Mesh mesh("m", {{"x", 4}});
  const std::map<std::string, Numbers> kinds = {{"[x]", {3, 3, 3, 1}},
                                                {"[x:balanced]", {3, 3, 2, 2}},
                                                {"[x:sizes(4, 0, 5, 1)]", {4, 0, 5, 1}},
                                                {"[x:cyclic(2)]", {4, 2, 2, 2}}};
  for (const auto& [layout, sizes] : kinds) {
    for (int rank = 0; rank < 4; ++rank)
      EXPECT_EQ(local_box(on(mesh, layout), {10}, rank).sizes[0], sizes[rank]) << layout;
  }
  EXPECT_THAT(indices_of(local_box(on(mesh, "[x:cyclic(1)]"), {12}, 1), 0), ElementsAre(1, 5, 9));
  EXPECT_THAT(indices_of(local_box(on(mesh, "[x:cyclic(3)]"), {24}, 2), 0),
              ElementsAre(6, 7, 8, 18, 19, 20));
  EXPECT_EQ(local_box(on(mesh, "[_]"), {10}, 4).elements(), 0);
}

TEST(LocalBox, SplitsOneDimensionOverTwoAxes) {
  const Layout layout = on(Mesh("m", {{"y", 2}, {"x", 2}}), "[_, x*y, _]");
  for (int rank = 0; rank < 4; ++rank) {
    const int64_t start = 6 * (rank % 2) + 3 * (rank / 2);
    EXPECT_THAT(indices_of(local_box(layout, {2, 12, 5}, rank), 1),
                ElementsAre(start, start + 1, start + 2));
  }
}

TEST(LocalBox, CountsHaloAndPadding) {
  const LocalBox box = local_box(
      on(Mesh("m", {{"x", 2}}), "[x, _] order(1, 0) halo(1, 0) padding(2, 0)"), {8, 3}, 1);
  EXPECT_THAT(box.strides, ElementsAre(1, 8));
  EXPECT_EQ(box.offset, 1);
  EXPECT_EQ(box.bytes(DType::F32), 3 * 8 * 4);
}

TEST(LocalBox, AgreesWithTheDefinitions) {
  Dice dice(1);
  for (int round = 0; round < 1000; ++round) {
    const Shape shape = {dice.between(0, 150)};
    const Layout layout = dice.layout(dice.mesh("m", 12), shape);
    for (int rank = 0; rank < 12; ++rank) {
      const auto place = layout.mesh->coordinates_of(rank);
      ASSERT_EQ(indices_of(local_box(layout, shape, rank), 0),
                place ? owned_by_definition(layout, 0, shape[0], *place) : Numbers())
          << layout.to_string() << " of " << shape[0];
    }
  }
}

TEST(Span, IntersectsAsSetsDo) {
  Dice dice(1);
  const auto draw = [&] {
    const int length = dice.between(1, 9);
    return Span{dice.between(0, 30), length, length + dice.between(0, 12), dice.between(1, 25)};
  };
  for (int round = 0; round < 5000; ++round) {
    const Span a = draw();
    const Span b = draw();
    const Numbers in_a = indices_of({a});
    const Numbers in_b = indices_of({b});
    Numbers common;
    std::set_intersection(in_a.begin(), in_a.end(), in_b.begin(), in_b.end(),
                          std::back_inserter(common));
    ASSERT_EQ(indices_of(intersect(a, b)), common) << "round " << round;
  }
}

TEST(Span, IntersectsInClosedForm) {
  EXPECT_LE(intersect({0, 2, 8, int64_t{1} << 40}, {3, 3, 12, int64_t{1} << 40}).size(), 6);
  EXPECT_LE(
      intersect({1, 1, 4, int64_t{1} << 40}, {0, int64_t{1} << 38, int64_t{1} << 40, 4}).size(),
      12);
}

}  // namespace
}  // namespace meshfuse
