#pragma once

#include <cstdint>
#include <vector>

#include "scalar/scalar_ops.h"

// The kernel IR: straight-line code that every thread runs, on registers that are set once. The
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
  /// The last row of the table whose column `slot` is at most operand 0, among operand 1 rows.
  FindRow,
  /// Column `slot` of the table's row operand 0.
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

  Cast,
  /// `op` on operands of the result's type.
  Compute,
  /// Operand 1 if operand 0 is true, else operand 2.
  Select,

  /// Sets `width` registers from `result` on.
  Load,
  /// Writes its operands.
  Store,
  /// From `place` in global memory to `target` in shared memory. Done by the next barrier.
  Copy,
  Barrier,
};

struct Place {
  bool shared = false;
  /// Kernel buffers, of which `selector` picks one; or one shared array.
  std::vector<int> buffers{};
  Register selector = kNone;
  /// In elements. A multiple of the access's width.
  Register address = kNone;
};

struct Instruction {
  Opcode opcode;
  DType type = DType::I32;
  Register result = kNone;
  std::vector<Register> operands{};
  Number number{};
  int slot = 0;
  const ScalarOp* op = nullptr;

  Place place{}, target{};
  int width = 1;
  /// A memory access or barrier happens only if this is non-negative.
  Register guard = kNone;
  /// Lane k of an access happens only if `head + k` and `tail - k` are non-negative.
  Register head = kNone, tail = kNone;
};

struct Kernel {
  struct Buffer {
    DType type;
    bool written = false;
  };
  struct SharedArray {
    DType type;
    int64_t byte_offset, elements;
  };
  int threads = 1;
  /// The most blocks to run at once on a multiprocessor; 0 for as many as fit.
  int resident_blocks = 0;
  std::vector<Buffer> buffers;
  /// Each is i32 or i64.
  std::vector<DType> arguments;
  /// The table is rows of i64. A kernel with no columns takes none.
  int table_columns = 0;
  std::vector<SharedArray> shared;
  std::vector<DType> registers;
  std::vector<Instruction> code;

  int64_t shared_bytes() const;
  /// Appends an instruction, giving it `results` new registers.
  Register append(Instruction instruction, int results = 1);
};

/// Checks that registers are set before they are read, and that types and widths agree.
void verify(const Kernel& kernel);

/// The passes that shared memory takes to serve one warp. Lanes that are idle have a negative
/// address. The least possible is one for each 128 bytes.
int shared_memory_passes(const std::vector<int64_t>& byte_addresses, int bytes);

}  // namespace meshfuse
