#pragma once

#include <cstdint>
#include <vector>

#include "scalar/scalar_ops.h"

// The kernel IR: code that every thread runs, on registers that one instruction sets. The
// CUDA printer and the host executor both take it.
namespace meshfuse {

using Register = int;
inline constexpr Register kNone = -1;

enum class Opcode {
  Thread,
  Block,
  /// `number`
  Constant,
  /// The launch's argument `slot`.
  Argument,
  /// The last of operand 2 rising table entries, from entry operand 1 on, that is at most operand
  /// 0.
  Search,
  /// The table's entry operand 0.
  Table,

  // Index arithmetic, on i32 or i64. The result's type holds every operand.
  Add,
  Multiply,
  Minimum,
  /// Of a non-negative number by a positive one.
  Divide,
  /// Arithmetic, so it rounds down.
  ShiftRight,
  BitAnd,
  BitOr,
  /// `a * b >> c` for unsigned 32-bit a and b: division by an argument.
  MultiplyShift,
  /// An i64 id as a position below operand 1, counting a negative one from the end; else -1.
  Wrap,
  NonNegative,
  /// Word operand 2 of Philox's block for the seed operand 0 and the counter operand 1.
  Philox,

  /// Where the peer operand 0 has its part of the window that is buffer `slot`.
  Window,
  Cast,
  /// The bits that are set in either operand.
  Merge,
  /// `op` on operands of the result's type, or on f32 for an ordinal.
  Compute,
  /// Operand 1 if operand 0 is true, else operand 2.
  Select,

  /// Its operand in the thread whose index differs in the bits of `slot`. Needs whole warps.
  Shuffle,
  /// Starts as its operand. It is the one kind of register that changes.
  Variable,
  /// Sets the variable operand 0 to operand 1.
  Assign,
  /// Sets `width` registers from `result` on: to twice as many operands from the one that the last
  /// operand names.
  Realign,
  /// Sets `width` registers from `result` on.
  Load,
  /// Writes its operands. With an `op`, which is `maximum`, it combines them with what is there, at
  /// once.
  Store,
  /// From `place` in global memory to `target` in shared memory. Done by the next barrier or wait.
  Copy,
  /// Has the L2 cache fetch `place`.
  Prefetch,
  /// Waits for the thread's own copies.
  AwaitCopies,
  /// Waits until all the cluster's blocks have started. Once, before any other wait for them.
  AwaitCluster,
  Barrier,
  /// A barrier for all the cluster's threads.
  ClusterBarrier,
  /// Leaves a bad id, operand 1, and its site, operand 0, for the host to find.
  Report,

  // What these open runs to the matching End, and the registers set within end there too.
  /// For the threads in which operand 0 is true. Within it only Assign has an effect.
  If,
  // The operands of these two are the same for all of a block's threads.
  /// If `guard` is non-negative, runs what is within and ends the block.
  Section,
  /// Its result counts from 0 up to operand 0, which is positive.
  Loop,
  End,
};

struct Place {
  bool shared = false;
  /// Kernel buffers, of which `selector` picks one; or one shared array, in the cluster's block
  /// `selector` if there is one.
  std::vector<int> buffers{};
  Register selector = kNone;
  /// In elements. A multiple of the access's width.
  Register address = kNone;
  /// For a window: the result of a Window instruction, whose peer is `selector`.
  Register window = kNone;
};

struct Instruction {
  Opcode opcode;
  DType type = DType::I32;
  std::vector<Register> operands{};
  const ScalarOp* op = nullptr;
  Number number{};
  int slot = 0;
  Register result = kNone;

  Place place{}, target{};
  int width = 1;
  /// A memory access or barrier happens only if this is non-negative.
  Register guard = kNone;
  /// Lane k of an access happens only if `head + k` and `tail - k` are non-negative.
  Register head = kNone, tail = kNone;
};

inline constexpr int64_t kSharedAlignment = 128;

struct Kernel {
  struct Buffer {
    DType type;
    bool written = false;
    /// Whether it stands for a buffer of each peer in the kernel's meeting.
    bool is_window = false;
  };
  struct SharedArray {
    DType type;
    int64_t byte_offset, elements;
  };
  int threads = 1;
  /// The most blocks to run at once on a multiprocessor; 0 for as many as fit.
  int resident_blocks = 0;
  /// The fewest that the compiler must leave registers for; 0 to leave it free.
  int least_resident_blocks = 0;
  /// This many consecutive blocks run together, and can write to each other's shared memory.
  int cluster = 1;
  /// Whether it opens a meeting before its code, and closes one after it.
  bool opens = false, closes = false;
  /// Whether other ranks need its GPU, so that the next kernel must not move in while it waits.
  bool shares_gpu = false;
  std::vector<Buffer> buffers;
  /// Each is i32, i64 or f64.
  std::vector<DType> arguments;
  std::vector<SharedArray> shared;
  std::vector<DType> registers;
  std::vector<Instruction> code;

  int64_t shared_bytes() const;
  bool has(Opcode opcode) const;
  bool meets() const { return opens || closes || has(Opcode::Window); }
  /// Returns the new array's position.
  int add_shared(DType type, int64_t elements);
  /// Appends an instruction, giving it `results` new registers.
  Register append(Instruction instruction, int results = 1);
};

/// A kernel for one block that does nothing else.
Kernel lone_meeting(bool opens, bool closes, bool shares_gpu);

/// Checks that registers are set before they are read, and that types and widths agree.
void verify(const Kernel& kernel);

/// The passes that shared memory takes to serve one warp. Lanes that are idle have a negative
/// address. The least possible is one for each 128 bytes.
int shared_memory_passes(const std::vector<int64_t>& byte_addresses, int bytes);

}  // namespace meshfuse
