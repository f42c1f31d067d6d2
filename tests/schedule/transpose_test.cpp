#include "schedule/transpose/transpose.h"

#include <cstring>

#include "base/text.h"
#include "device/host/executor.h"
#include "runtime/driver.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

// A one-kernel permutation, to be run under any schedule.
class Permutation {
 public:
  Permutation(std::string_view type, const Numbers& shape, const std::vector<int>& dims)
      : fusion_(Fusion::parse(permutation_program(type, shape, dims))),
        shared_(plan_shared(*fusion_.graph(), {}, {})),
        body_(first_body(shared_)),
        input_(unshard(testing::seeded(
            checked_host(),
            {*parse_dtype(type), {shape.begin(), shape.end()}, shared_.graph[0].layout}, "a"))),
        expected_(reference(fusion_, {{"a", input_}}).at("b")) {}

  const Body& body() const { return body_; }

  MemoryCounts run(const Schedule& stages) const {
    const LoweredKernel lowered = lower(body_, stages);
    for (const auto& [value, width] : lowered.widths)
      EXPECT_EQ(width.elements * size_of(expected_.type()), kVectorBytes) << stages.reason;
    const Array output(expected_.type(), expected_.shape());
    Launch launch = {lowered.blocks, lowered.arguments, {}};
    for (const BufferId buffer : lowered.buffers) {
      launch.buffers.push_back({(buffer == 0 ? input_ : output).data(), 0, output.elements(),
                                buffer == 0 ? 0 : output.elements()});
    }
    const MemoryCounts counts = execute_checked(lowered.kernel, launch, 1);
    EXPECT_EQ(
        std::memcmp(output.data(), expected_.data(), output.elements() * size_of(output.type())), 0)
        << stages.reason;
    return counts;
  }

  MemoryCounts run() const {
    const Geometry geometry(body_);
    return run(schedule_transpose(geometry, 0, choose_tiling(geometry, 0, {.multiprocessors = 1})));
  }

 private:
  Fusion fusion_;
  SharedPlan shared_;
  Body body_;
  Array input_, expected_;
};

TEST(TransposeSchedule, EvenTilesHaveNoConflictsAndWasteNoSector) {
  for (const char* type : {"i8", "bf16", "f32", "f64", "c128"}) {
    const MemoryCounts counts = Permutation(type, {512, 1024}, {1, 0}).run();
    EXPECT_EQ(counts.bank_conflicts, 0) << type;
    EXPECT_EQ(counts.sectors_read * kSectorBytes, counts.bytes_read) << type;
    EXPECT_EQ(counts.sectors_written * kSectorBytes, counts.bytes_written) << type;
  }
}

TEST(TransposeSchedule, ATileThatIsOneRunOfTheInputHasNoConflicts) {
  for (const char* type : {"i8", "bf16", "f32"})
    EXPECT_EQ(Permutation(type, {16384, 32}, {1, 0}).run().bank_conflicts, 0) << type;
}

TEST(TransposeSchedule, ThinShapesAreCoalescedOnBothSides) {
  for (const auto& [shape, dims] :
       std::vector<std::pair<Numbers, std::vector<int>>>{{{1024, 2, 2, 3}, {0, 2, 1, 3}},
                                                         {{65536, 3}, {1, 0}},
                                                         {{3, 65536}, {1, 0}},
                                                         {{2, 7, 1024, 4, 9}, {4, 3, 2, 1, 0}}}) {
    const MemoryCounts counts = Permutation("f32", shape, dims).run();
    EXPECT_EQ(counts.sectors_read * kSectorBytes, product(shape) * 4) << bracketed(shape);
    EXPECT_EQ(counts.sectors_written * kSectorBytes, product(shape) * 4) << bracketed(shape);
  }
}

TEST(TransposeSchedule, OddRowsBreakSectorsOnlyAtTheirEnds) {
  const MemoryCounts counts = Permutation("bf16", {4095, 257}, {1, 0}).run();
  EXPECT_LE(counts.sectors_written, counts.bytes_written / kSectorBytes + 257);
}

TEST(TransposeSchedule, EveryCandidateIsRight) {
  for (const auto& [shape, dims] : std::vector<std::pair<Numbers, std::vector<int>>>{
           {{131, 77}, {1, 0}},
           {{5, 7, 11, 3, 13}, {3, 0, 4, 2, 1}},
           {{23, 41, 9}, {1, 0, 2}},
           {{3, 1000, 5}, {2, 1, 0}},
           {{14, 3, 3, 5, 18, 5}, {5, 4, 3, 2, 0, 1}}}) {
    const Permutation permutation("bf16", shape, dims);
    const Geometry geometry(permutation.body());
    const std::vector<Tiling> tilings = candidate_tilings(geometry, 0, {});
    ASSERT_FALSE(tilings.empty());
    for (const Tiling& tiling : tilings) permutation.run(schedule_transpose(geometry, 0, tiling));
  }
}

TEST(TransposeSchedule, LiteralSizesThatFitLeaveNoGuard) {
  EXPECT_EQ(explain_text(permutation_program("f32", {4096, 2048}, {1, 0})).steps.at(0).guards, 0);
}

TEST(TransposeSchedule, NamedSizesShareAKernel) {
  const std::string text = "input a: f32[N, M]\nb = transpose(a, 0, 1)\noutput b";
  EXPECT_EQ(explain_text(text, 1, {{"N", 8192}, {"M", 4096}}).steps.at(0).cuda,
            explain_text(text, 1, {{"N", 5120}, {"M", 12288}}).steps.at(0).cuda);
}

}  // namespace
}  // namespace meshfuse
