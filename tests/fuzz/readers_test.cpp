// A seeded slice of what the fuzzers do, and the shrinker.
#include "fuzz/readers.h"

#include "fuzz/generator.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

std::string mutated(std::string bytes, Dice& dice) {
  const auto place = [&] { return dice.between(0, static_cast<int>(bytes.size()) - 1); };
  for (int edit = dice.between(1, 3); edit > 0; --edit) {
    const int at = place();
    const int from = place();
    const std::string other = bytes.substr(from, dice.between(1, 12));
    const auto number =
        dice.pick<std::string>({"0", "-1", "7", "4294967296", "9223372036854775807"});
    switch (dice.between(0, 3)) {
      case 0: bytes[at] = static_cast<char>(dice.between(0, 255)); break;
      case 1: bytes.replace(at, dice.between(0, 3), other); break;
      default:
        bytes.replace(std::min(bytes.find_first_of("0123456789", at), bytes.size() - 1), 1, number);
    }
  }
  return bytes;
}

TEST(Fuzz, DamagedProgramsAreReadOrRefused) {
  Dice dice(1);
  int accepted = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::string text = mutated(random_program(round, 1 + round % 2, round % 3 > 0), dice);
    EXPECT_EQ(error_of([&] { accepted += try_program(text) ? 1 : 0; }), "no error") << text;
  }
  EXPECT_GT(accepted, 50);
}

TEST(Fuzz, DamagedTensorFilesAreReadOrRefused) {
  Dice dice(2);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    const std::string header =
        mutated(R"({"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                R"("b":{"dtype":"I8","shape":[0,4],"data_offsets":[24,24]}})",
                dice);
    const uint64_t length = header.size() + (dice.one_in(9) ? dice.between(-3, 40) : 0);
    const std::string bytes = std::string(reinterpret_cast<const char*>(&length), sizeof length) +
                              header + std::string(24, 'x');
    EXPECT_EQ(error_of([&] { accepted += try_tensor_file(bytes) ? 1 : 0; }), "no error") << header;
  }
  EXPECT_GT(accepted, 20);
}

TEST(Fuzz, AFailureShrinksToItsCause) {
  const auto has_long_flip = [](const std::string& text) {
    const std::string error = error_of([&] { explain_text(text, 2); });
    return error == "no error" && text.find("flip(") != std::string::npos &&
           text.contains("output d");
  };
  const std::string small = shrunk(R"(mesh m = (x: 2)
input a: f32[40, 30] on m[x:cyclic(3), _] order(1, 0)
b = exp(a)
c = flip(b, 0)
d = mul(c, a)
output b
output d on m[_, x] halo(1, 1)
)",
                                   has_long_flip);
  EXPECT_TRUE(has_long_flip(small));
  EXPECT_LE(std::ranges::count(small, '\n'), 5) << small;
  EXPECT_THAT(small, Not(::testing::ContainsRegex("exp|mul|halo|order|[34]0")));
}

}  // namespace
}  // namespace meshfuse
