// Each of the host executor's checks, on a kernel with a fault planted in it.
#include "device/host/executor.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

// Reverses 64 words by way of shared memory, unless one of these is changed.
struct Reversal {
  int64_t read_offset = 0;
  int read_width = 1;
  int64_t shared_stride = 1;
  int64_t writers = 64;
  int64_t threads_at_barrier = 64;
  bool has_barrier = true;
  int64_t fillers = 64;
  int64_t blocks = 1;

  MemoryCounts run() const {
    Kernel kernel;
    kernel.threads = 64;
    kernel.buffers = {{DType::I32}, {DType::I32, true}};
    kernel.shared = {{DType::I32, 0, 64 * shared_stride}};
    const Register thread = kernel.append({Opcode::Thread});
    const auto linear = [&](int64_t slope, int64_t start) {
      const auto constant = [&](int64_t value) {
        return kernel.append({.opcode = Opcode::Constant, .type = DType::I32, .number = value});
      };
      const Register scaled =
          kernel.append({Opcode::Multiply, DType::I32, {thread, constant(slope)}});
      return kernel.append({Opcode::Add, DType::I32, {scaled, constant(start)}});
    };
    const auto access = [&](Opcode opcode, Place place, int64_t active,
                            std::vector<Register> values = {}, int width = 1) {
      Instruction instruction = {opcode, DType::I32, std::move(values)};
      instruction.place = std::move(place);
      instruction.width = width;
      instruction.guard = linear(-1, active - 1);
      return kernel.append(instruction, opcode == Opcode::Load ? width : 0);
    };
    const Register word =
        access(Opcode::Load, {false, {0}, kNone, linear(1, read_offset)}, 64, {}, read_width);
    access(Opcode::Store, {true, {0}, kNone, linear(shared_stride, 0)}, fillers, {word});
    if (has_barrier) access(Opcode::Barrier, {}, threads_at_barrier);
    const Register mirrored =
        access(Opcode::Load, {true, {0}, kNone, linear(-shared_stride, 63 * shared_stride)}, 64);
    access(Opcode::Store, {false, {1}, kNone, thread}, writers, {mirrored});
    verify(kernel);

    const Array input = iota_array(DType::I32, {72});
    const Array output(DType::I32, {64});
    const MemoryCounts counts = execute_checked(
        kernel, {blocks, {}, {{input.data(), 0, 68, 0}, {output.data(), 0, 64, 64}}}, 1);
    EXPECT_EQ(output.get(1), static_cast<double>(62 + read_offset));
    return counts;
  }
};

std::string fault_of(const Reversal& reversal) {
  return error_of([&] { reversal.run(); });
}

TEST(HostChecks, PassARightKernel) {
  const MemoryCounts counts = Reversal().run();
  EXPECT_EQ(counts.sectors_read, 8);
  EXPECT_EQ(counts.sectors_written, 8);
  EXPECT_EQ(counts.bank_conflicts, 0);
}

TEST(HostChecks, CatchAnAccessOutOfBounds) {
  EXPECT_THAT(fault_of({.read_offset = 5}),
              HasSubstr("out of bounds: 1 elements at element 68 of buffer 0"));
  EXPECT_THAT(fault_of({.read_offset = -1}), HasSubstr("out of bounds"));
}

TEST(HostChecks, CatchAMisalignedVector) {
  EXPECT_THAT(fault_of({.read_width = 4}), HasSubstr("misaligned: 16 bytes at element 1"));
}

TEST(HostChecks, CatchARaceInSharedMemory) {
  EXPECT_THAT(fault_of({.has_barrier = false}),
              HasSubstr("race: it reads element 63 of shared array 0"));
}

TEST(HostChecks, CatchARaceBetweenBlocks) {
  EXPECT_THAT(fault_of({.blocks = 2}), HasSubstr("race: it writes element 0 of buffer 1"));
}

TEST(HostChecks, CatchAReadOfUnwrittenMemory) {
  EXPECT_THAT(fault_of({.fillers = 63}), HasSubstr("value read from unwritten memory"));
}

TEST(HostChecks, CatchAnOutputLeftUnwritten) {
  EXPECT_THAT(fault_of({.writers = 63}), HasSubstr("63 elements of buffer 1, where 64 were due"));
}

TEST(HostChecks, CatchADeadlock) {
  EXPECT_THAT(fault_of({.threads_at_barrier = 32}),
              HasSubstr("deadlock: only 32 of block 0's 64 threads"));
}

TEST(HostChecks, CountSectorsAndBankConflicts) {
  EXPECT_EQ(Reversal{.read_offset = 1}.run().sectors_read, 10);
  // Two warps each write and read with all of their lanes in one bank.
  EXPECT_EQ(Reversal{.shared_stride = 32}.run().bank_conflicts, 4 * 31);
}

}  // namespace
}  // namespace meshfuse
