// Halos, and the custom calls that read them.
#include <cstring>

#include "base/integer.h"
#include "base/text.h"
#include "multirank/rank_test.h"
#include "runtime/world_state.h"

namespace meshfuse {
namespace {

constexpr float kUntouched = -7;

void copy_now(const World& world, void* to, const void* from, int64_t bytes) {
  world.synchronize();
  world.state().endpoint.device().copy(static_cast<std::byte*>(to),
                                       static_cast<const std::byte*>(from), bytes);
  world.synchronize();
}

// Each element is its global position, and every other cell of the buffer is kUntouched.
Tensor marked(const World& world, const TensorSpec& spec,
              const std::shared_ptr<std::byte>& memory = nullptr) {
  const LocalBox box = local_box(spec.layout, spec.shape, world.rank());
  Tensor tensor = memory ? Tensor::borrow(world, spec, memory.get() + 4 * box.offset, box.sizes)
                         : Tensor(world, spec);
  const std::vector<float> cells(box.buffer_elements, kUntouched);
  copy_now(world, tensor.data().get() - 4 * box.offset, cells.data(), box.bytes(DType::F32));
  tensor.write([](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count; ++i)
      reinterpret_cast<float*>(elements)[i] = static_cast<float>(position + i);
  });
  return tensor;
}

// Checks every cell of the buffer, and returns how many halo cells belong to other ranks.
int64_t check_cells(const Tensor& tensor, const std::map<int, bool>& filled) {
  const Layout& layout = tensor.layout();
  const LocalBox box = local_box(layout, tensor.shape(), tensor.world().rank());
  std::vector<float> cells(box.buffer_elements);
  copy_now(tensor.world(), cells.data(), tensor.data().get() - 4 * box.offset,
           box.bytes(DType::F32));
  std::vector<float> expected(cells.size(), kUntouched);
  Numbers outer = box.sizes;
  for (size_t dim = 0; dim < outer.size(); ++dim) outer[dim] += 2 * layout.halo[dim].value();
  int64_t foreign = 0;
  for (int64_t cell = 0; cell < product(outer) && box.elements() > 0; ++cell) {
    int64_t position = 0;
    int64_t address = box.offset;
    bool is_filled = true;
    bool is_own = true;
    for (const int dim : sequence(outer.size())) {
      const int64_t local = unravel(cell, outer)[dim] - layout.halo[dim].value();
      const int64_t nearest = std::clamp<int64_t>(local, 0, box.sizes[dim] - 1);
      const int64_t extent = tensor.shape()[dim];
      const int64_t global = box.global_index(dim, nearest) + local - nearest;
      const int64_t wrapped = floor_mod(global, extent);
      is_filled = is_filled && (local == nearest ||
                                (filled.contains(dim) && (filled.at(dim) || wrapped == global)));
      is_own = is_own && (local == nearest ||
                          floor_mod(wrapped - box.global_index(dim, 0), extent) < box.sizes[dim]);
      position = position * extent + wrapped;
      address += local * box.strides[dim];
    }
    if (is_filled) expected[address] = static_cast<float>(position);
    foreign += is_filled && !is_own ? 1 : 0;
  }
  EXPECT_EQ(cells, expected);
  return foreign;
}

int64_t total_of(const World& world, int64_t own) {
  int64_t total = 0;
  for (const std::string& part : world.all_gather(std::to_string(own))) total += std::stoll(part);
  return total;
}

void check_random_halos(const World& world, int rounds) {
  Dice dice(3);
  for (int round = 0; round < rounds; ++round) {
    Shape shape(dice.between(1, 3));
    for (int64_t& size : shape) size = dice.between(1, 9);
    const Mesh mesh = dice.mesh("m", world.size());
    Layout layout = dice.layout(mesh, shape);
    std::map<int, bool> filled;
    std::vector<int> dims;
    std::vector<bool> periodic;
    for (const int dim : dice.permutation(shape.size())) {
      layout.halo.emplace_back(dice.between(0, 3));
      const auto is_dealt = [](const Split& split) { return split.kind >= Split::Kind::Cyclic; };
      if (dice.one_in(5) || std::ranges::any_of(layout.splits[dim], is_dealt)) continue;
      dims.push_back(dim);
      periodic.push_back(filled[dim] = dice.one_in(2));
    }
    if (dice.one_in(3)) layout.padding = std::vector<Size>(shape.size(), 1);
    enum { InPlace, ToOutput, Computed, Transposed };
    const int way = dice.between(InPlace, Transposed);
    Fusion fusion;
    const Value a =
        fusion.input("a", DType::F32, {shape.begin(), shape.end()},
                     way == Transposed ? dice.layout(dice.mesh("n", world.size()), shape) : layout);
    const Value b = update_halo(way == Computed ? a + 0 : a, dims, periodic);
    const bool goes_into = way == InPlace || (way == Computed && dice.one_in(2));
    goes_into ? fusion.output_into("b", b, a) : fusion.output("b", b, layout);
    SCOPED_TRACE(fusion.to_string());
    Plan plan = Program(Fusion::parse(fusion.to_string()), world).prepare();
    const TensorSpec& spec = plan.outputs().at("b");
    if (!goes_into) plan.bind_output("b", marked(world, spec));
    // Other processes cannot use what is allocated after a plan's first run.
    for (const bool is_borrowed : {false, true}) {
      const auto memory =
          is_borrowed ? world.allocate((2 << 20) * int64_t{round % 8 + 1}) : nullptr;
      const Tensor result = plan.run({{"a", marked(world, plan.inputs().at("a"), memory)}}).at("b");
      const int64_t foreign = total_of(world, check_cells(result, filled));
      if (way != Transposed) {
        EXPECT_EQ(plan.explain().wire_bytes, 4 * foreign);
      }
    }
  }
}

MESHFUSE_TEST(Halo, FillsTheCellsThatItsDefinitionNames) { check_random_halos(world, 40); }

TEST(Halo, GoesInChunksUnderALimit) {
  WorldOptions options = suite_options();
  options.scratch_limit = 1024;
  launch(options, [](const World& world) { check_random_halos(world, 8); });
}

TEST(Halo, OfAllDimensionsAndFieldsIsOneExchangeOfHaloCells) {
  const Fusion fusion = Fusion::parse(R"(mesh m = (x: 3, y: 3)
      input u: f32[1536, 1536, 512] on m[x, y, _] halo(1, 1, 1)
      input v: f32[1536, 1536, 512] on m[x, y, _] halo(1, 1, 1)
      u2 = update_halo(u, [0, 1, 2], periodic=[true, true, true])
      v2 = update_halo(update_halo(v, [0], [true]), [1, 2], [true, true])
      output u2 into u
      output v2 into v)");
  const int64_t halo_bytes = int64_t{2} * 4 * (514 * 514 * 514 - 512 * 512 * 512);
  for (const auto& [transport, steps] : {std::pair("peer", "pointwise send_recv"),
                                         std::pair("nccl", "pointwise send_recv pointwise")}) {
    const Explanation plan = explain(fusion, {.transport = transport, .ranks_per_host = 9});
    EXPECT_EQ(step_names(plan), steps);
    EXPECT_EQ(plan.wire_bytes, int64_t{9} * 2 * 4 * (514 * 514 - 512 * 512) * 514);
    EXPECT_LE(plan.workspace_bytes, 2 * halo_bytes);
  }
}

MESHFUSE_TEST(Halo, IsFilledAroundACreatedTensor) {
  run_checked(world, kLine + R"(b = update_halo(iota([4 * x, 6], 0, f32), [0, 1], [1, 1])
      output b on m[x, _] halo(1, 1))");
}

MESHFUSE_TEST(Halo, PencilsKeepTheirsThroughATranspose) {
  Plan plan =
      Program(
          Fusion::parse(
              kLine + R"(input a: f32[9, 7, 5] on m[_, x:balanced, _] halo(1, 2, 0) padding(0, 0, 3)
      output a on m[x:balanced, _, _] order(2, 0, 1) halo(2, 1, 1) padding(1, 0, 2))"),
          world)
          .prepare();
  const Tensor output = marked(world, plan.outputs().at("a"));
  output.write(
      [](int64_t, int64_t count, std::byte* elements) { std::memset(elements, 0, 4 * count); });
  plan.bind_output("a", output);
  plan.run({{"a", marked(world, plan.inputs().at("a"))}});
  check_cells(output, {});
}

TEST(Halo, HasTheWidthsThatItsResultStates) {
  const Explanation plan = explain_text(kLine + R"(input a: f32[8, 8] on m[x, _] halo(1, 1)
      b = update_halo(a, [0]) on m[x, _] halo(2, 2)
      c = update_halo(a, [0]) halo(3, 0)
      d = update_halo(update_halo(a, [0], [true]), [0])
      output b
      output c
      output d)",
                                        2);
  EXPECT_EQ(layout_of(plan, "b"), "m[x, _] halo(2, 2)");
  EXPECT_EQ(layout_of(plan, "c"), "m[x, _] halo(3, 0)");
  EXPECT_EQ(plan.wire_bytes, 2 * 8 * 4 * (2 + 3 + 2));
}

TEST(Halo, RefusesWhatItCannotFill) {
  const auto error = [](const std::string& layout, const std::string& arguments) {
    return error_of([&] {
      explain_text(kLine + "input a: f32[8, 2] on m" + layout + "\nb = update_halo(a, " +
                       arguments + ")\noutput b",
                   2);
    });
  };
  EXPECT_THAT(error("[x, _]", "[0]"), HasSubstr("neither its operand nor its result has a halo"));
  EXPECT_THAT(error("[x:cyclic(1), _] halo(1, 0)", "[0]"), HasSubstr("is not one run"));
  EXPECT_THAT(error("[x, _] halo(1, 1)", "[0, -2]"), HasSubstr("lists dimension 0 twice"));
  EXPECT_THAT(error("[x, _] halo(1, 1)", "[0, 1], [true]"),
              HasSubstr("must have true or false for each"));
  EXPECT_THAT(error("[x, _] halo(1, 99)", "[1], [true]"), HasSubstr("more than 8 times"));
  const World world = checked_host();
  Program program(
      Fusion::parse("input a: f32[8] halo(1)\nb = update_halo(a, [0])\noutput b into a"), world);
  TensorSpec bare = program.prepare().inputs().at("a");
  bare.layout.halo.clear();
  EXPECT_THAT(error_of([&] { program({{"a", Tensor(world, bare)}}); }),
              HasSubstr("output b: its halo is (0), but (1) is to be filled"));
}

// Runs `on_host` on copies of what a GPU holds.
CustomOp also_on_gpu(CustomOp op, const World& world) {
  op.on_gpu = [&world, on_host = op.on_host](CustomCall call) {
    EXPECT_EQ(call.stream, world.stream());
    std::vector<std::vector<float>> copies;
    const auto bring = [&](CustomCall::Share& share) {
      int64_t lead = 0;
      int64_t count = product(share.sizes) > 0 ? 1 : 0;
      for (size_t dim = 0; dim < share.sizes.size() && count > 0; ++dim) {
        lead += share.halo[dim] * share.strides[dim];
        count += (share.sizes[dim] - 1 + 2 * share.halo[dim]) * share.strides[dim];
      }
      copy_now(world, copies.emplace_back(count).data(), static_cast<float*>(share.data) - lead,
               4 * count);
      share.data = copies.back().data() + lead;
    };
    void* const result = call.result.data;
    std::ranges::for_each(call.operands, bring);
    bring(call.result);
    std::vector<float> workspace(1024);
    call.workspace = workspace.data();
    on_host(call);
    copy_now(world, result, copies.back().data(), 4 * std::ssize(copies.back()));
  };
  return op;
}

float& at(const CustomCall::Share& share, int64_t i, int64_t j) {
  return static_cast<float*>(share.data)[i * share.strides[0] + j * share.strides.back()];
}

MESHFUSE_TEST(Custom, AStencilReadsHalosAndKnowsWhereItIs) {
  const CustomOp stencil = also_on_gpu({.name = "stencil",
                                        .sharding = "ij->ij",
                                        .on_host =
                                            [](const CustomCall& call) {
                                              const CustomCall::Share& a = call.operands[0];
                                              EXPECT_EQ(a.halo, (Numbers{1, 2}));
                                              for (int64_t i = 0; i < a.sizes[0]; ++i) {
                                                for (int64_t j = 0; j < a.sizes[1]; ++j)
                                                  at(call.result, i, j) =
                                                      at(a, i - 1, j + 2) - at(a, i + 1, j) +
                                                      static_cast<float>(a.offsets[0] + i);
                                              }
                                            }},
                                       world);
  const Mesh mesh("m", {{"x", std::nullopt}});
  for (const int way : {0, 1, 2}) {
    Fusion fusion;
    const Value a =
        fusion.input("a", DType::F32, {7, 5},
                     on(mesh, way == 2 ? "[x:cyclic(1), _] halo(1, 2)" : "[x, _] halo(1, 2)"));
    const Value filled = update_halo(a, {0, 1}, {true, true});
    if (way == 1) fusion.output_into("filled", filled, a);
    fusion.output("b", custom_call(stencil, {filled}));
    fusion.output("expected", roll(roll(a, 0, 1), 1, -2) - roll(a, 0, -1) +
                                  iota(fusion, {7, 5}, 0, DType::F32));
    const Plan plan = Program(fusion, world).prepare();
    const Tensors outputs = testing::run_checked(fusion, plan, testing::seeded_inputs(world, plan));
    testing::expect_close(outputs.at("b"), unshard(outputs.at("expected")));
  }
}

MESHFUSE_TEST(Custom, FollowsItsRulesAndGetsItsWorkspace) {
  int calls = 0;
  // The sums of all rows, in reverse order and with a zero after them.
  const CustomOp sums = also_on_gpu(
      {.name = "sums",
       .sharding = "i_ -> _",
       .result =
           [](const auto& operands) {
             return CustomOp::Signature{DType::F32, {operands[0].shape[1] + 1}};
           },
       .workspace_bytes = [](const CustomCall& call) { return 4 * call.result.sizes[0]; },
       .on_host =
           [&](const CustomCall& call) {
             ++calls;
             const CustomCall::Share& a = call.operands[0];
             auto* const totals = static_cast<float*>(call.workspace);
             std::fill_n(totals, a.shape[1] + 1, 0);
             for (int64_t k = 0; k < product(a.sizes); ++k)
               totals[a.shape[1] - 1 - k % a.shape[1]] += static_cast<float*>(a.data)[k];
             std::copy_n(totals, a.shape[1] + 1, static_cast<float*>(call.result.data));
           }},
      world);
  const Mesh mesh("m", {{"x", std::nullopt}});
  for (const std::string_view text : {"[x, _] order(1, 0)", "[_, x]"}) {
    Fusion fusion;
    fusion.output(
        "b",
        custom_call(sums, {fusion.input("a", DType::F32, {3, Size("N")}, on(mesh, text))}) + 1);
    Program program(fusion, world);
    const Tensors inputs = {{"a", shard(iota_array(DType::F32, {3, 2}), on(mesh, text), world)}};
    calls = 0;
    for (int call = 0; call < 3; ++call)
      EXPECT_THAT(elements_of(unshard(program(inputs).at("b"))), ElementsAre(10, 7, 1));
    EXPECT_EQ(calls, 3);
  }
}

TEST(Custom, RefusesBadRules) {
  const auto error = [](const std::string& rule, bool has_host_function = true) {
    return error_of([&] {
      Fusion fusion;
      const Value a = fusion.input("a", DType::F32, {2, 3});
      CustomOp op = {.name = "f", .sharding = rule};
      (has_host_function ? op.on_host : op.on_gpu) = [](const CustomCall&) {};
      fusion.output("b", custom_call(op, {a, a}));
      Program(fusion, checked_host()).prepare();
    });
  };
  EXPECT_THAT(error("ij,ij"), HasSubstr("custom_f: sharding rule \"ij,ij\" has no ->"));
  EXPECT_THAT(error("ij->ij"), HasSubstr("is not for 2 operand(s) and one result"));
  EXPECT_THAT(error("ii,ij->ij"), HasSubstr("must have different letters"));
  EXPECT_THAT(error("ij,ji->ij"), HasSubstr("j stands for both 3 and 2"));
  EXPECT_THAT(error("i,ij->ij"), HasSubstr("does not suit shape [2, 3]"));
  EXPECT_THAT(error("ij,ij->k"), HasSubstr("needs a shape rule"));
  EXPECT_THAT(error("ij,ij->ij", false), HasSubstr("custom_f: this world needs its on_host"));
}

}  // namespace
}  // namespace meshfuse
