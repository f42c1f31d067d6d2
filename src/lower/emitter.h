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
  /// Whether a guard is non-negative, or there is none.
  Register holds(Register guard);
  /// The value in the thread whose index differs in these bits.
  Register shuffled(Register value, int bits);

  /// Before any loop, so that where its peer is one for the block, that is asked for once.
  void find_window(const Access& access);
  /// Where an access to a window finds an address.
  Place in_window(const Access& access, Expr address);
  /// An expression for what a register holds.
  Expr variable(Register reg, Range range);
  /// `index` is a variable.
  void open_loop(Expr index, Expr rounds);
  void open_if(Register condition);
  /// What was emitted within the loop or the If is not used again.
  void close();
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
  /// For one divisor, or one for each piece.
  Register by_multiplying(Register dividend, const std::vector<int64_t>& divisors);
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
  std::map<const Access*, Register> peers_;
  std::vector<Known> outside_;
};

}  // namespace meshfuse
