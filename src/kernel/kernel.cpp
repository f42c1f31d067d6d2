#include "kernel/kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/check.h"
#include "base/gpu.h"
#include "base/integer.h"
#include "kernel/meeting.h"

namespace meshfuse {

int64_t Kernel::shared_bytes() const {
  return shared.empty()
             ? 0
             : shared.back().byte_offset + shared.back().elements * size_of(shared.back().type);
}

bool Kernel::has(Opcode opcode) const {
  return std::ranges::contains(code, opcode, &Instruction::opcode);
}

// With no gaps between the arrays, the source tells their sizes, and kernels are cached by that.
int Kernel::add_shared(DType type, int64_t elements) {
  shared.push_back({type, round_up(shared_bytes(), kSharedAlignment),
                    round_up(elements, kSharedAlignment / size_of(type))});
  return static_cast<int>(shared.size()) - 1;
}

Register Kernel::append(Instruction instruction, int results) {
  if (results > 0) instruction.result = static_cast<Register>(registers.size());
  registers.insert(registers.end(), results, instruction.type);
  code.push_back(std::move(instruction));
  return code.back().result;
}

Kernel lone_meeting(bool opens, bool closes, bool shares_gpu) {
  Kernel kernel;
  kernel.threads = kMostPeers;
  kernel.opens = opens;
  kernel.closes = closes;
  kernel.shares_gpu = shares_gpu;
  return kernel;
}

void verify(const Kernel& kernel) {
  MF_ASSERT(kernel.threads >= 1 && kernel.threads <= 1024);
  Register defined = 0;
  bool is_within_if = false;
  for (const Instruction& instruction : kernel.code) {
    MF_ASSERT(!is_within_if || instruction.opcode < Opcode::Shuffle ||
              instruction.opcode == Opcode::Assign || instruction.opcode == Opcode::End);
    if (instruction.opcode == Opcode::If || instruction.opcode == Opcode::End)
      is_within_if = instruction.opcode == Opcode::If;
    for (const Register operand : instruction.operands)
      MF_ASSERT(operand >= 0 && operand < defined);
    for (const Register used :
         {instruction.guard, instruction.head, instruction.tail, instruction.place.selector,
          instruction.place.address, instruction.target.address}) {
      MF_ASSERT(used < defined);
    }
    if (instruction.opcode == Opcode::Compute || instruction.opcode == Opcode::Store ||
        instruction.opcode == Opcode::Assign) {
      const bool is_ordinal =
          instruction.op != nullptr && instruction.op->rule == TypeRule::Ordinal;
      for (const Register operand : instruction.operands)
        MF_ASSERT(kernel.registers[operand] == (is_ordinal ? DType::F32 : instruction.type));
    }
    MF_ASSERT(std::has_single_bit(static_cast<unsigned>(instruction.width)) &&
              instruction.width * size_of(instruction.type) <= kVectorBytes);
    for (const int buffer : instruction.place.buffers) {
      MF_ASSERT(instruction.type == (instruction.place.shared ? kernel.shared.at(buffer).type
                                                              : kernel.buffers.at(buffer).type));
    }
    if (instruction.result != kNone) defined = instruction.result + instruction.width;
  }
}

int shared_memory_passes(const std::vector<int64_t>& byte_addresses, int bytes) {
  constexpr int kBanks = 32;
  constexpr int kBankBytes = 4;
  // Wide accesses are served half or a quarter of a warp at a time.
  const int words_each = std::max(1, bytes / kBankBytes);
  const size_t together = kBanks / words_each;
  int passes = 0;
  for (size_t first = 0; first < byte_addresses.size(); first += together) {
    std::array<int64_t, kBanks> words{};
    size_t count = 0;
    for (size_t lane = first; lane < std::min(first + together, byte_addresses.size()); ++lane) {
      if (byte_addresses[lane] >= 0) words.at(count++) = byte_addresses[lane] / kBankBytes;
    }
    std::sort(words.begin(), words.begin() + count);
    std::array<int, kBanks> in_bank{};
    for (size_t i = 0; i < count; ++i) {
      if (i == 0 || words.at(i) != words.at(i - 1)) ++in_bank.at(words.at(i) % kBanks);
    }
    passes += *std::ranges::max_element(in_bank);
  }
  return passes;
}

}  // namespace meshfuse
