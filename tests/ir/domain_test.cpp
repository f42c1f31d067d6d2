#include "support/programs.h"

namespace meshfuse {
namespace {

Layout layout_by_hand(const std::string& shape, const std::string& steps,
                      const std::string& mesh = "(x: 4)") {
  const std::string text = formatted(
      "mesh m = {}\ninput a: f32{}\nschedule a: {}\nb = -a\noutput b", mesh, shape, steps);
  return explain(Fusion::parse(text)).values.at("a").layout;
}

TEST(Domain, DeviceSplitsGiveTheShortForm) {
  EXPECT_EQ(layout_by_hand("[10]", "split(0, x, outer), parallelize(0, DIDx)").to_string(), "m[x]");
  EXPECT_EQ(layout_by_hand("[4, 3]", "parallelize(0, x)").to_string(), "m[x, _]");
  EXPECT_EQ(layout_by_hand("[12]", "split(0, 4), parallelize(1, DIDx)").to_string(),
            "m[x:cyclic(1)]");
  EXPECT_EQ(layout_by_hand("[24]", "split(0, 2, outer), split(1, 4, outer), parallelize(1, x)")
                .to_string(),
            "m[x:cyclic(3)]");
  EXPECT_EQ(layout_by_hand("[21]", "split(0, 2), split(0, 4), parallelize(1, x)").to_string(),
            "m[x:cyclic(2)]");
  EXPECT_EQ(
      layout_by_hand(
          "[2, 12, 5]",
          "split(1, 2, outer), parallelize(1, DIDx), split(2, 2, outer), parallelize(2, DIDy)",
          "(y: 2, x: 2)")
          .to_string(),
      "m[_, x*y, _]");
}

TEST(Domain, DeviceAxesTakeNoMemory) {
  const Layout layout =
      layout_by_hand("[8, 6]", "split(0, 4, outer), parallelize(0, x), set_allocation([2, 1, 0])");
  EXPECT_THAT(local_box(layout, {8, 6}, 1).strides, ElementsAre(1, 2));
}

TEST(Domain, ANonDivisibleLocalSplitPads) {
  const Layout layout = layout_by_hand("[3, 10]", "split(1, 4), merge(0, 1), set_allocation([])");
  EXPECT_THAT(local_box(layout, {3, 10}, 0).strides, ElementsAre(12, 1));
}

TEST(Domain, RefusesWhatNoLayoutDescribes) {
  const auto error = [](const char* shape, const char* steps) {
    return error_of([&] { layout_by_hand(shape, steps); });
  };
  EXPECT_THAT(error("[8]", "parallelize(0, x)"),
              HasSubstr("an axis of size 8 cannot go on x, which has 4 ranks"));
  EXPECT_THAT(error("[10]", "split(0, 2, outer), split(1, 4, outer), parallelize(1, x)"),
              HasSubstr("must divide evenly"));
  EXPECT_THAT(error("[4, 4]", "parallelize(0, x), parallelize(1, DIDx)"),
              HasSubstr("uses mesh axis x twice"));
  EXPECT_THAT(error("[8, 3]", "split(0, 2), set_allocation([0, 2, 1])"),
              HasSubstr("together and in order"));
  EXPECT_THAT(error("[8]", "split(1, 2)"), HasSubstr("axis 1 is out of range for 1 loop axes"));
}

TEST(Mesh, GroupsFollowTheRankList) {
  const Mesh mesh("m", {{"y", 2}, {"x", 3}}, {3, 4, 1, 0, 7, 2});
  EXPECT_THAT(mesh.group(1, "x"), ElementsAre(3, 4, 1));
  EXPECT_THAT(mesh.group(1, "DIDy"), ElementsAre(1, 2));
  EXPECT_FALSE(mesh.coordinates_of(5).has_value());
  EXPECT_THAT(error_of([&] { mesh.bind(7); }), HasSubstr("needs 8 ranks, but the world has 7"));
}

}  // namespace
}  // namespace meshfuse
