#pragma once

#include <map>
#include <unordered_map>

#include "access/piece_table.h"
#include "lower/lower.h"

namespace meshfuse {

/// i32 if that holds the range, and else i64.
DType index_type(Range range);

/// Appends instructions to a kernel, each distinct one once, and turns index expressions into
/// them. Every intermediate is 32 bits wide if its range allows.
class Emitter {
 public:
  /// Takes the kernel's next blocks, `blocks` for each piece, in a section unless they are the
  /// last. With `take_turns`, the pieces advance side by side.
  Emitter(LoweredKernel& lowered, const PieceTable& table, Expr blocks, bool is_last,
          bool take_turns);

  Expr block() const { return block_; }
  Expr thread() const { return thread_; }

  Register emit(Expr expr);
  /// All of them, joined by `opcode`; none for none.
  Register emit_joined(Opcode opcode, const std::vector<Expr>& exprs);
  /// An instruction with no effect but its result.
  Register emit(Instruction instruction);
  Register constant(DType type, const Number& number);
  Register argument(DType type, int64_t value);

  /// For an access to a window: the registers of its peer, and of that one's buffer.
  std::pair<Register, Register> window(const Access& access);
  /// An expression for what a register holds.
  Expr variable(Register reg, Range range);
  /// `index` is a variable. What is emitted within a loop is not used again after it.
  void open_loop(Expr index, Expr rounds);
  void close_loop();
  /// Ends the body's code.
  void finish();

 private:
  struct Integer {
    Register reg;
    Range range;
  };

  void open_section(Expr condition);
  Integer integer(Expr expr);
  Integer integer(Int number);
  Integer integer(const Atom& atom, ExprPool& pool);
  Integer binary(Opcode opcode, Integer a, Integer b, Range range);
  Integer quotient(Expr dividend, Expr divisor, Range range);
  Integer column(const std::vector<int64_t>& values);

  LoweredKernel& lowered_;
  const PieceTable& table_;
  Expr block_, thread_;
  Register row_ = kNone;
  int open_sections_ = 0;
  struct Known {
    std::map<Register, Expr> variables;
    std::unordered_map<Expr, Integer, Expr::Hash> integers;
    std::map<std::vector<int64_t>, Register> instructions;
  };
  Known known_;
  std::map<const Access*, std::pair<Register, Register>> windows_;
  std::vector<Known> outside_loops_;
};

}  // namespace meshfuse
