#include "base/integer.h"
#include "base/text.h"
#include "multirank/rank_test.h"

namespace meshfuse {
namespace {

// What a rank wants and does not hold.
int64_t lacking_by_definition(const Layout& from, const Layout& to, const Shape& shape, int rank) {
  const auto has = from.mesh->coordinates_of(rank);
  const auto wants = to.mesh->coordinates_of(rank);
  if (!wants) return 0;
  int64_t wanted = 1;
  int64_t held = has ? 1 : 0;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const Numbers indices = owned_by_definition(to, dim, shape[dim], *wants);
    const Numbers own = has ? owned_by_definition(from, dim, shape[dim], *has) : Numbers();
    wanted *= std::ssize(indices);
    held *=
        std::ranges::count_if(indices, [&](int64_t i) { return std::ranges::count(own, i) > 0; });
  }
  return wanted - held;
}

int64_t share_elements(const Layout& layout, const Shape& shape, int rank) {
  return local_box(layout, shape, rank).elements();
}

// With arithmetic on a side, that side cannot send or receive in place.
Fusion reshard_of(DType type, const Shape& shape, const Layout& from, const Layout& to,
                  Dice& dice) {
  Fusion fusion;
  const Value a = fusion.input("a", type, {shape.begin(), shape.end()}, from);
  const Value moved = copy(dice.one_in(2) ? a : a + a).pin(to);
  fusion.output("b", dice.one_in(2) ? moved : moved * 2, to);
  return fusion;
}

void expect_least_reshard(const World& world, DType type, const Shape& shape, const Layout& from,
                          const Layout& to, Dice& dice) {
  const std::string text = reshard_of(type, shape, from, to, dice).to_string();
  SCOPED_TRACE(text);
  const int64_t before = world.counters().wire_bytes;
  const Explanation plan = run_checked(world, text).explain();
  EXPECT_EQ(world.counters().wire_bytes - before,
            lacking_by_definition(from, to, shape, world.rank()) * size_of(type));
  int64_t total = 0;
  for (int rank = 0; rank < world.size(); ++rank)
    total += lacking_by_definition(from, to, shape, rank);
  EXPECT_EQ(plan.wire_bytes, total * size_of(type));
  std::string kinds;
  for (const Explanation::Step& step : plan.steps) kinds += step.kind[0];
  EXPECT_THAT(kinds, ::testing::MatchesRegex("k?c?k?"));

  // Buffers start on multiples of 256 bytes, and messages on up to a sixteenth of their size.
  const int64_t shares =
      (share_elements(from, shape, world.rank()) + share_elements(to, shape, world.rank())) *
      size_of(type);
  EXPECT_LE(plan.workspace_bytes, shares + shares / 16 + 512);
}

struct RandomReshard {
  RandomReshard(Dice& dice, int ranks) : shape(dice.between(0, 3)) {
    for (int64_t& size : shape) size = dice.one_in(30) ? 0 : dice.between(1, 40);
    const Mesh first = dice.mesh("m", ranks);
    from = dice.layout(first, shape);
    to = dice.layout(dice.one_in(3) ? dice.mesh("n", ranks) : first, shape);
  }

  Shape shape;
  Layout from, to;
};

MESHFUSE_TEST(Reshard, MovesOnlyWhatARankLacksInOneExchange) {
  Dice dice(world.size());
  for (int round = 0; round < rounds_for(world.device() == "cuda" ? 15 : 150); ++round) {
    const RandomReshard move(dice, world.size());
    const auto type = dice.pick<DType>({DType::U8, DType::F16, DType::F32, DType::C128});
    expect_least_reshard(world, type, move.shape, move.from, move.to, dice);
  }
}

MESHFUSE_TEST(Reshard, IsLeastForAllPairsOfBlockLayouts) {
  if (world.size() != 8 || world.device() == "cuda") GTEST_SKIP() << "it needs 8 host ranks";
  const Mesh mesh("m", {{"y", 2}, {"x", 4}});
  std::vector<Layout> layouts;
  // The fourth place is for an axis that splits nothing.
  for (const int x : sequence(4)) {
    for (const int y : sequence(4)) {
      Layout& layout = layouts.emplace_back(on(mesh, "[_, _, _, _]"));
      layout.splits[x].push_back({"x"});
      layout.splits[y].push_back({"y"});
      layout.splits.pop_back();
      if (x != y || x == 3) continue;
      layouts.push_back(layouts.back());
      std::swap(layouts.back().splits[x][0], layouts.back().splits[x][1]);
    }
  }
  ASSERT_EQ(layouts.size(), 19);
  Dice dice(1);
  for (const Layout& from : layouts) {
    for (const Layout& to : layouts)
      expect_least_reshard(world, DType::I16, {8, 16, 24}, from, to, dice);
  }
}

MESHFUSE_TEST(Reshard, ReducesAPartialSourceOnce) {
  Dice dice(200 + world.size());
  for (int round = 0; round < rounds_for(world.device() == "cuda" ? 8 : 100); ++round) {
    RandomReshard move(dice, world.size());
    make_partial(move.from);
    Fusion fusion;
    const auto type = dice.pick<DType>({DType::I16, DType::I32, DType::F32, DType::C64});
    const Value a = fusion.input("a", type, {move.shape.begin(), move.shape.end()}, move.from);
    fusion.output("b", copy(a), move.to);
    const char* const exchange = "(send_recv|all_gather|all_to_all|broadcast|gather|scatter)?";
    // A single number cannot be scattered.
    const char* const first = move.shape.empty() ? "all_reduce" : "reduce_scatter";
    EXPECT_THAT(collective_names(run_counted(world, fusion.to_string())),
                ::testing::MatchesRegex(formatted("all_reduce|reduce|({})? ?{}", first, exchange)))
        << fusion.to_string();
  }
}

MESHFUSE_TEST(Reshard, OfALargePartialSourceStaysWithinTwoShares) {
  for (const char* target : {"m[_, _]", "m[x, _]", "m[_, x]", "m[_, x:cyclic(7)]", "r[_, _]"}) {
    const std::string text = formatted(
        "{}mesh r = (i: 1)\ninput a: i16[1536, 96 * x] on m[_, _] partial(x)\nb = copy(a)\noutput "
        "b on {}",
        kLine, target);
    const Explanation plan = run_counted(world, text);
    const int64_t shares =
        product(plan.values.at("a").local_shape) + product(plan.values.at("b").local_shape);
    EXPECT_LE(plan.workspace_bytes, 2 * shares + shares / 16) << target;
    EXPECT_THAT(collective_names(plan), Not(HasSubstr(" "))) << target;
  }
}

// The limit belongs to a world, so this starts its own.
TEST(Reshard, GoesInChunksUnderAScratchLimit) {
  WorldOptions options = suite_options();
  options.scratch_limit = 6000;
  const std::string error = error_of([&] {
    launch(options, [&](const World& world) {
      Dice dice(300 + world.size());
      for (int round = 0; round < rounds_for(world.device() == "cuda" ? 3 : 40); ++round) {
        RandomReshard move(dice, world.size());
        const bool is_partial = dice.one_in(3);
        if (is_partial) make_partial(move.from);
        Fusion fusion;
        const Value a =
            fusion.input("a", DType::I32, {move.shape.begin(), move.shape.end()}, move.from);
        fusion.output("b", dice.one_in(2) ? copy(a) : a * 3, move.to);
        const Explanation plan = run_checked(world, fusion.to_string()).explain();
        // A reduction that an exchange follows keeps its result between the two.
        if (!is_partial && plan.workspace_bytes > *options.scratch_limit)
          throw Error(formatted("{} bytes for\n{}", plan.workspace_bytes, fusion.to_string()));
      }
    });
  });
  on_every_rank([&](const World&) { EXPECT_EQ(error, "no error"); });
}

MESHFUSE_TEST(Reshard, RunsAnyProgramOnAnyLayouts) {
  Dice dice(100 + world.size());
  for (int round = 0; round < rounds_for(world.device() == "cuda" ? 8 : 80); ++round) {
    // Equal sizes let any permutation meet any other.
    const Shape shape(dice.between(1, 3), dice.between(1, 14));
    const std::vector<Mesh> meshes = {dice.mesh("m", world.size()), dice.mesh("n", world.size())};
    const auto layout = [&](const Shape& of) {
      return dice.layout(meshes[dice.one_in(5) ? 1 : 0], of);
    };
    Fusion fusion;
    std::vector<Value> values;
    for (const std::string name : {"a", "b", "c"}) {
      Shape own = shape;
      if (dice.one_in(3)) own[dice.between(0, static_cast<int>(own.size()) - 1)] = 1;
      values.push_back(fusion.input(name, dice.pick<DType>({DType::I32, DType::F32, DType::BF16}),
                                    {own.begin(), own.end()}, layout(own)));
    }
    for (int op = 0; op < 8; ++op) {
      const Value x = dice.pick(values);
      const Value y = dice.pick(values);
      const int choice = dice.between(0, 3);
      values.push_back(choice == 0   ? x + y
                       : choice == 1 ? where(gt(x, 1), y, x * 3)
                                     : permute(x, dice.permutation(shape.size())));
      Shape own;
      for (const Size& size : values.back().shape()) own.push_back(size.value());
      if (dice.one_in(4)) values.back().pin(layout(own));
      if (dice.one_in(6)) values.back().cut();
      if (op == 7 || dice.one_in(3))
        fusion.output(formatted("out{}", op), values.back(),
                      dice.one_in(2) ? layout(own) : Layout());
    }
    run_checked(world, fusion.to_string());
  }
}

MESHFUSE_TEST(Reshard, NeitherPacksNorUnpacksWhatLiesRight) {
  if (world.size() == 1) GTEST_SKIP() << "nothing moves on one rank";
  const std::string start = "mesh m = (x: *)\ninput a: f32[8 * x, 4 * x] on m[_, x]\n";
  EXPECT_EQ(step_names(run_counted(world, start + "output a on m[x, _]")), "all_to_all pointwise");
  EXPECT_EQ(step_names(run_counted(world, start + "b = -a\noutput b on m[x, _] order(1, 0)")),
            "transpose all_to_all");
}

MESHFUSE_TEST(Reshard, LetsRanksThatMoveNothingGoOn) {
  run_checked(world, R"(
      mesh m = (x: *)
      input a: f32[2, 2] on m[x, _]
      b = copy(a) on m[_, x]
      output b on m[_, _])");
}

}  // namespace
}  // namespace meshfuse
