#include "lower/emitter.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "index/division.h"
#include "kernel/meeting.h"

namespace meshfuse {
namespace {

constexpr int64_t kMax32 = std::numeric_limits<int32_t>::max();

std::optional<int> literal_power_of_two(Expr expr) {
  if (!expr.is_constant() || expr.constant().run_time) return std::nullopt;
  const auto value = static_cast<uint64_t>(expr.constant().value);
  return std::has_single_bit(value) ? std::optional(std::countr_zero(value)) : std::nullopt;
}

}  // namespace

DType index_type(Range range) {
  return range.low >= -kMax32 && range.high <= kMax32 ? DType::I32 : DType::I64;
}

Emitter::Emitter(LoweredKernel& lowered, const PieceTable& table, Expr blocks, bool is_last,
                 bool take_turns)
    : lowered_(lowered), table_(table) {
  std::vector<int64_t> first_blocks;
  int64_t total = 0;
  int64_t most = 0;
  for (size_t piece = 0; piece < table.pieces(); ++piece) {
    const int64_t count = table.at(piece)(blocks);
    first_blocks.push_back(std::exchange(total, total + count));
    most = std::max(most, count);
  }
  // Pieces of about one size get as many blocks each, so that a division finds a block's piece.
  const auto pieces = static_cast<int64_t>(table.pieces());
  const bool are_alike = 8 * total >= 7 * most * pieces;
  // Unlike ones can keep step too, if the shorter leave some of their turns out.
  take_turns =
      take_turns && (are_alike || 8 * total >= most * pieces) && most * pieces <= kMax32 / 2;
  const bool are_padded = are_alike && most * pieces > total;
  if (are_alike || take_turns) total = most * pieces;
  const Int start(std::exchange(lowered.blocks, lowered.blocks + total), /*is_run_time=*/true);
  MF_USER_CHECK(lowered.blocks <= kMax32, "a kernel needs {} blocks, more than a GPU can launch",
                lowered.blocks);
  ExprPool& pool = blocks.pool();
  block_ = pool.variable("block", {0, most - 1});
  thread_ = pool.variable("thread", {0, lowered.kernel.threads - 1});
  known_.integers[thread_] = {emit({Opcode::Thread}), thread_.range()};

  const Expr in_grid = variable(emit({Opcode::Block}), {0, kMax32});
  if (!is_last) open_section(in_grid * -1 + Int(lowered.blocks - 1, /*is_run_time=*/true));
  const Expr own = pool.variable("own", {0, total - 1});
  known_.integers[own] = {emit(in_grid - start), own.range()};
  if (table.pieces() == 1) {
    known_.integers[block_] = integer(own);
  } else if (are_alike) {
    const Int step(take_turns ? pieces : most, /*is_run_time=*/true);
    row_ = emit(take_turns ? own % step : own / step);
    known_.integers[block_] = integer(take_turns ? own / step : own % step);
    if (are_padded) open_section(blocks - block_ - 1);
  } else if (take_turns) {
    const Int step(pieces, /*is_run_time=*/true);
    const Int turns(most, /*is_run_time=*/true);
    row_ = emit(own % step);
    const Expr progress =
        variable(emit(own / step), block_.range()) * variable(emit(blocks), blocks.range());
    known_.integers[block_] = {emit(progress / turns), block_.range()};
    open_section(blocks - progress % turns - 1);
  } else {
    const Register rows = argument(DType::I32, std::ssize(first_blocks));
    row_ = emit({Opcode::Search,
                 DType::I32,
                 {emit(own), argument(DType::I32, std::ssize(lowered.table)), rows}});
    const Integer first = column(first_blocks);
    known_.integers[block_] = {emit(own - variable(first.reg, first.range)), block_.range()};
  }
}

void Emitter::open_section(Expr condition) {
  Instruction section = {Opcode::Section};
  section.guard = emit(condition);
  lowered_.kernel.append(section, 0);
  ++open_sections_;
}

void Emitter::finish() {
  for (; open_sections_ > 0; --open_sections_) lowered_.kernel.append({Opcode::End}, 0);
}

Expr Emitter::variable(Register reg, Range range) {
  Expr& known = known_.variables[reg];
  if (!known) {
    known = block_.pool().variable(formatted("r{}", reg), range);
    known_.integers[known] = {reg, range};
  }
  return known;
}

void Emitter::open_loop(Expr index, Expr rounds) {
  const Register count = emit(rounds);
  outside_.push_back(known_);
  known_.integers[index] = {
      lowered_.kernel.append({Opcode::Loop, index_type(rounds.range()), {count}}), index.range()};
}

void Emitter::open_if(Register condition) {
  outside_.push_back(known_);
  lowered_.kernel.append({Opcode::If, DType::Bool, {condition}}, 0);
}

void Emitter::close() {
  lowered_.kernel.append({Opcode::End}, 0);
  known_ = std::move(outside_.back());
  outside_.pop_back();
}

Register Emitter::emit(Instruction instruction) {
  std::vector<int64_t> key = {std::to_underlying(instruction.opcode),
                              std::to_underlying(instruction.type), instruction.slot,
                              reinterpret_cast<intptr_t>(instruction.op)};
  key.append_range(instruction.operands);
  if (instruction.opcode == Opcode::Constant) {
    key.resize(key.size() + 2);
    write_number(instruction.type, instruction.number,
                 reinterpret_cast<std::byte*>(&key[key.size() - 2]));
  }
  const auto [entry, is_new] = known_.instructions.try_emplace(std::move(key));
  if (is_new) entry->second = lowered_.kernel.append(std::move(instruction));
  return entry->second;
}

Register Emitter::constant(DType type, const Number& number) {
  return emit({.opcode = Opcode::Constant, .type = type, .number = number});
}

Register Emitter::holds(Register guard) {
  return guard == kNone ? constant(DType::Bool, int64_t{1})
                        : emit({Opcode::NonNegative, DType::Bool, {guard}});
}

Register Emitter::shuffled(Register value, int bits) {
  const DType type = lowered_.kernel.registers[value];
  return emit({.opcode = Opcode::Shuffle, .type = type, .operands = {value}, .slot = bits});
}

// Equal values get separate arguments, so that a coincidence does not change the kernel.
Register Emitter::argument(DType type, int64_t value) {
  const auto slot = static_cast<int>(lowered_.arguments.size());
  lowered_.arguments.push_back(value);
  lowered_.kernel.arguments.push_back(type);
  return emit({.opcode = Opcode::Argument, .type = type, .slot = slot});
}

void Emitter::find_window(const Access& access) {
  peers_[&access] = emit(access.selector);
  if (access.address.range().high < kPeerStride / 2) in_window(access, access.selector * 0);
}

Place Emitter::in_window(const Access& access, Expr address) {
  const Expr steps = (address + kPeerStride / 2) / kPeerStride;
  // Idle threads too must find a peer's slot.
  const Register peer = steps.is(0) ? peers_.at(&access) : emit(steps % kMostPeers);
  const int buffer = lowered_.buffer_for(access.buffers[0], access);
  Place place = {false, {buffer}, peer, emit(address - steps * kPeerStride)};
  place.window =
      emit({.opcode = Opcode::Window, .type = DType::I64, .operands = {peer}, .slot = buffer});
  return place;
}

Register Emitter::emit(Expr expr) { return integer(expr).reg; }

Register Emitter::emit_joined(Opcode opcode, const std::vector<Expr>& exprs) {
  std::optional<Integer> joined;
  for (const Expr& expr : exprs) {
    const Integer next = integer(expr);
    joined = joined ? binary(opcode, *joined, next, {}) : next;
  }
  return joined ? joined->reg : kNone;
}

Emitter::Integer Emitter::integer(Int number) {
  const Range range = {number.value, number.value};
  return {number.run_time ? argument(index_type(range), number.value)
                          : constant(index_type(range), number.value),
          range};
}

Emitter::Integer Emitter::binary(Opcode opcode, Integer a, Integer b, Range range) {
  const std::vector<DType>& types = lowered_.kernel.registers;
  const bool wide =
      types[a.reg] == DType::I64 || types[b.reg] == DType::I64 || index_type(range) == DType::I64;
  return {emit({opcode, wide ? DType::I64 : DType::I32, {a.reg, b.reg}}), range};
}

// The constant is added last, and terms from the oldest on, so that unrolled copies share the rest.
Emitter::Integer Emitter::integer(Expr expr) {
  if (expr.is_constant()) return integer(expr.constant());
  if (const auto known = known_.integers.find(expr); known != known_.integers.end())
    return known->second;
  ExprPool& pool = expr.pool();
  std::vector<Term> terms = expr.terms();
  Integer result = {};
  if (expr.constant().value != 0) {
    const Integer rest = integer(pool.sum(terms, 0));
    result = binary(Opcode::Add, rest, integer(expr.constant()), expr.range());
  } else if (terms.size() > 1) {
    const Term last = terms.back();
    terms.pop_back();
    const Integer rest = integer(pool.sum(terms, 0));
    result = binary(Opcode::Add, rest, integer(pool.sum({last}, 0)), expr.range());
  } else if (terms[0].coefficient != Int(1)) {
    const Integer atom = integer(pool.of(terms[0].atom));
    result = binary(Opcode::Multiply, atom, integer(terms[0].coefficient), expr.range());
  } else {
    result = integer(*terms[0].atom, pool);
  }
  // What comes back into range from a wide intermediate goes on in 32 bits.
  if (lowered_.kernel.registers[result.reg] != index_type(expr.range())) {
    result.reg = emit({Opcode::Cast, index_type(expr.range()), {result.reg}});
  }
  return known_.integers[expr] = result;
}

Emitter::Integer Emitter::integer(const Atom& atom, ExprPool& pool) {
  if (const auto values = table_.values_of(pool.of(&atom))) return column(*values);
  MF_ASSERT(atom.kind != Atom::Kind::Variable && atom.kind != Atom::Kind::Lookup);
  if (atom.kind == Atom::Kind::Quotient) return quotient(atom.left, atom.right, atom.range);
  const Integer left = integer(atom.left);
  if (atom.kind == Atom::Kind::Product)
    return binary(Opcode::Multiply, left, integer(atom.right), atom.range);
  if (literal_power_of_two(atom.right))
    return binary(Opcode::BitAnd, left, integer(atom.right - 1), atom.range);
  const Expr whole = atom.left / atom.right;
  const Integer times = integer(whole);
  const Expr negated = pool.constant(0) - atom.right;
  return binary(Opcode::Add, left,
                binary(Opcode::Multiply, times, integer(negated), whole.range() * negated.range()),
                atom.range);
}

Emitter::Integer Emitter::quotient(Expr dividend, Expr divisor, Range range) {
  Integer a = integer(dividend);
  if (const std::optional<int> shift = literal_power_of_two(divisor)) {
    return binary(Opcode::ShiftRight, a, integer(Int(*shift)), range);
  }
  // Division rounds toward zero, so a negative dividend is first raised by whole divisors.
  const int64_t raise = std::max<int64_t>(0, -range.low);
  const Int steps(raise, !divisor.is_constant() || divisor.constant().run_time);
  if (raise > 0)
    a = binary(Opcode::Add, a, integer(divisor * steps),
               dividend.range() + (divisor * steps).range());
  std::optional<std::vector<int64_t>> divisors;
  if (!divisor.is_constant()) {
    divisors = table_.values_of(divisor);
  } else if (divisor.constant().run_time) {
    divisors = {divisor.constant().value};
  }
  const bool is_narrow =
      lowered_.kernel.registers[a.reg] == DType::I32 && divisor.range().high <= kMax32;
  const Integer result = divisors && is_narrow ? Integer{by_multiplying(a.reg, *divisors), range}
                                               : binary(Opcode::Divide, a, integer(divisor), range);
  return raise > 0 ? binary(Opcode::Add, result, integer(steps * -1), range) : result;
}

// Exact for dividends below 2^31, with a multiplier below 2^32.
Register Emitter::by_multiplying(Register dividend, const std::vector<int64_t>& divisors) {
  std::vector<int64_t> multipliers;
  std::vector<int64_t> shifts;
  for (const int64_t by : divisors) {
    shifts.push_back(31 + std::bit_width(static_cast<uint64_t>(by - 1)));
    multipliers.push_back(static_cast<int32_t>(ceil_div(int64_t{1} << shifts.back(), by)));
  }
  const auto given = [&](const std::vector<int64_t>& values) {
    return values.size() == 1 ? argument(DType::I32, values[0]) : column(values).reg;
  };
  return emit({Opcode::MultiplyShift, DType::I32, {dividend, given(multipliers), given(shifts)}});
}

Emitter::Integer Emitter::column(const std::vector<int64_t>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  const Range range = {low, high};
  const Register entry =
      emit({Opcode::Add, DType::I32, {row_, argument(DType::I32, std::ssize(lowered_.table))}});
  lowered_.table.append_range(values);
  return {emit({Opcode::Table, index_type(range), {entry}}), range};
}

}  // namespace meshfuse
