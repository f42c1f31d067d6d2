#include "device/host/executor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>
#include <tuple>

#include "base/host.h"
#include "base/integer.h"
#include "scalar/columns.h"
#include "scalar/philox.h"

namespace meshfuse {
namespace {

using Touch = Checker::Touch;

// Calls `action` with the element size as a compile-time constant.
template <class Action>
void with_size(int size, Action action) {
  switch (size) {
    case 1: return action(std::integral_constant<int, 1>());
    case 2: return action(std::integral_constant<int, 2>());
    case 4: return action(std::integral_constant<int, 4>());
    case 8: return action(std::integral_constant<int, 8>());
    default: return action(std::integral_constant<int, 16>());
  }
}

// Runs the blocks of a cluster in step, as if they were one.
class BlockExecutor {
 public:
  BlockExecutor(const Kernel& kernel, const Launch& launch, Checker* checker)
      : kernel_(kernel),
        launch_(launch),
        checker_(checker),
        threads_(kernel.threads * kernel.cluster),
        shared_(allocate_host(kernel.cluster * round_up(kernel.shared_bytes(), kSharedAlignment))) {
    for (const auto& tile : kernel.shared) {
      for (const int block : sequence(kernel.cluster)) {
        shared_bases_.push_back(shared_.get() + tile.byte_offset +
                                block * round_up(kernel.shared_bytes(), kSharedAlignment));
      }
    }
    for (const auto& buffer : launch.buffers) global_bases_.push_back(buffer.pointer);
    for (size_t k = 0; k < kernel.buffers.size(); ++k) {
      if (!kernel.buffers[k].is_window) continue;
      global_bases_.resize((kMostPeers + 1) * kernel.buffers.size());
      for (const int peer : sequence(kMostPeers)) {
        if ((launch.meeting.peers >> peer & 1) == 0) continue;
        std::memcpy(&global_bases_[(peer + 1) * kernel.buffers.size() + k],
                    launch.buffers[k].pointer + peer * sizeof(PeerSlot), sizeof(std::byte*));
      }
    }
    size_t words = 0;
    for (const DType type : kernel.registers) {
      offsets_.push_back(words);
      words += static_cast<size_t>(threads_) * (type == DType::C128 ? 2 : 1);
    }
    words_.resize(words);
    if (checker != nullptr) undefined_.resize(kernel.registers.size() * threads_);
    // What is the same in every block is computed once.
    std::vector<size_t> open;
    std::vector<bool> fixed(kernel.registers.size());
    for (const Instruction& instruction : kernel.code) {
      const bool same = instruction.opcode != Opcode::Block &&
                        instruction.opcode < Opcode::Shuffle &&
                        std::ranges::all_of(
                            instruction.operands, [&](Register operand) { return fixed[operand]; });
      if (same) {
        fixed[instruction.result] = true;
        step(instruction);
      } else {
        if (instruction.opcode == Opcode::End) {
          ends_[open.back()] = per_block_.size();
          open.pop_back();
        }
        if (instruction.opcode == Opcode::If || instruction.opcode == Opcode::Section ||
            instruction.opcode == Opcode::Loop)
          open.push_back(per_block_.size());
        per_block_.push_back(&instruction);
      }
    }
  }

  void run(int64_t block) {
    block_ = block;
    if (checker_ != nullptr) checker_->start_block(block);
    run_range(0, per_block_.size());
  }

 private:
  void run_range(size_t begin, size_t end) {
    for (size_t next = begin; next < end; ++next) {
      const Instruction& instruction = *per_block_[next];
      if (instruction.opcode == Opcode::Section) {
        if (*words(instruction.guard) >= 0) return run_range(next + 1, ends_.at(next));
        next = ends_.at(next);
      } else if (instruction.opcode == Opcode::Loop) {
        for (int64_t round = 0; round < *words(instruction.operands[0]); ++round) {
          set_index(instruction, [&](int) { return round; });
          run_range(next + 1, ends_.at(next));
        }
        next = ends_.at(next);
      } else if (instruction.opcode == Opcode::If) {
        assigns_ = instruction.operands[0];
        run_range(next + 1, ends_.at(next));
        assigns_ = kNone;
        next = ends_.at(next);
      } else {
        step(instruction);
      }
    }
  }

  // A register has a word for each thread, or two for c128. An index fills its word; any other
  // value lies in the low bytes.
  int64_t* words(Register reg) { return &words_[offsets_[reg]]; }
  std::byte* bytes(Register reg, int thread) {
    return reinterpret_cast<std::byte*>(
        words(reg) + (kernel_.registers[reg] == DType::C128 ? 2 * thread : thread));
  }
  Number number(Register reg, int thread) {
    return read_number(kernel_.registers[reg], bytes(reg, thread));
  }
  uint8_t& undefined(Register reg, int thread) {
    return undefined_[static_cast<size_t>(reg) * threads_ + thread];
  }

  template <class Compute>
  void set_index(const Instruction& instruction, Compute compute) {
    // Locals, so that the compiler need not fear that a store changes them.
    int64_t* const __restrict result = words(instruction.result);
    const int threads = threads_;
    // Wrapping as a GPU would shows a 32-bit type that was too narrow.
    if (instruction.type == DType::I32) {
      for (int t = 0; t < threads; ++t) result[t] = static_cast<int32_t>(compute(t));
    } else {
      for (int t = 0; t < threads; ++t) result[t] = static_cast<int64_t>(compute(t));
    }
  }

  // A constant, a cast or an op, for all threads at once. T is the operands' kind of number.
  template <class T>
  void compute(const Instruction& instruction, ScalarForm<T> ScalarOp::* form) {
    auto& [a, b] = std::get<std::array<std::vector<T>, 2>>(columns_);
    const auto pitch = [](DType type) { return type == DType::C128 ? 16 : 8; };
    const auto read = [&](Register reg, std::vector<T>& column) {
      column.resize(threads_);
      read_column<T>(kernel_.registers[reg], bytes(reg, 0), pitch(kernel_.registers[reg]), column);
    };
    if (instruction.operands.empty()) {
      a.assign(threads_, std::get<T>(instruction.number));
    } else {
      read(instruction.operands[0], a);
      spread_undefined(instruction);
    }
    if (instruction.opcode == Opcode::Compute) {
      read(instruction.operands.back(), b);
      std::ranges::transform(a, b, a.begin(), (instruction.op->*form).evaluate);
    }
    write_column<T>(instruction.type, a, bytes(instruction.result, 0), pitch(instruction.type));
    if (instruction.type != DType::I32) return;
    int64_t* const result = words(instruction.result);
    for (int64_t& word : std::span(result, threads_)) word = static_cast<int32_t>(word);
  }

  void compute(const Instruction& instruction) {
    const size_t kind = instruction.operands.empty() ? instruction.number.index()
                                                     : number(instruction.operands[0], 0).index();
    kind == 0   ? compute(instruction, &ScalarOp::integer)
    : kind == 1 ? compute(instruction, &ScalarOp::real)
                : compute(instruction, &ScalarOp::complex);
  }

  int64_t table(int64_t position) const {
    int64_t entry = 0;
    std::memcpy(&entry, launch_.table + sizeof entry * position, sizeof entry);
    return entry;
  }

  int64_t search(int64_t key, int64_t start, int64_t count) const {
    int64_t last = 0;
    for (; count > 1; count -= count / 2)
      last += table(start + last + count / 2) <= key ? count / 2 : 0;
    return last;
  }

  void step(const Instruction& instruction) {
    const std::vector<Register>& operands = instruction.operands;
    const int64_t* a = operands.empty() ? nullptr : words(operands[0]);
    const int64_t* b = operands.size() < 2 ? nullptr : words(operands[1]);
    const int64_t* c = operands.size() < 3 ? nullptr : words(operands[2]);
    const auto index = [&](auto compute) { set_index(instruction, compute); };
    switch (instruction.opcode) {
      case Opcode::Thread: return index([&](int t) { return t % kernel_.threads; });
      case Opcode::Block:
        for (int block = 0; block < kernel_.cluster; ++block) {
          std::fill_n(words(instruction.result) + int64_t{block} * kernel_.threads, kernel_.threads,
                      block_ * kernel_.cluster + block);
        }
        return;
      case Opcode::Argument: return index([&](int) { return launch_.arguments[instruction.slot]; });
      case Opcode::Search: return index([&](int t) { return search(a[t], b[t], c[t]); });
      case Opcode::Table: return index([&](int t) { return table(a[t]); });
      case Opcode::Wrap:
        return index([&](int t) {
          return a[t] < -b[t] || a[t] >= b[t] ? -1 : a[t] < 0 ? a[t] + b[t] : a[t];
        });
      case Opcode::NonNegative: return index([&](int t) { return a[t] >= 0 ? 1 : 0; });
      case Opcode::Philox: return index([&](int t) { return philox(a[t], b[t]).at(c[t] & 3); });
      case Opcode::Shuffle:
      case Opcode::Variable:
        for (int t = 0; t < threads_; ++t)
          move(instruction.result, t, operands[0], t ^ instruction.slot);
        return;
      case Opcode::Assign:
        for (int t = 0; t < threads_; ++t) {
          if (assigns_ == kNone || *bytes(assigns_, t) != std::byte{0})
            move(operands[0], t, operands[1], t);
        }
        return;
      case Opcode::Merge:
        for (int t = 0; t < threads_ * (instruction.type == DType::C128 ? 2 : 1); ++t)
          words(instruction.result)[t] = a[t] | b[t];
        return spread_undefined(instruction);
      case Opcode::Window:
      case Opcode::Prefetch:
      case Opcode::AwaitCopies:
      case Opcode::AwaitCluster: return;
      case Opcode::Realign: return realign(instruction);
      case Opcode::Report:
        for (const Touch& touch : touches(instruction, {})) {
          *launch_.fault = {a[touch.thread], b[touch.thread]};
          if (checker_ != nullptr) checker_->excuse_undefined();
        }
        return;
      case Opcode::Add: return index([&](int t) { return a[t] + b[t]; });
      case Opcode::Multiply: return index([&](int t) { return a[t] * b[t]; });
      case Opcode::Minimum: return index([&](int t) { return std::min(a[t], b[t]); });
      case Opcode::Divide: return index([&](int t) { return static_cast<uint64_t>(a[t]) / b[t]; });
      case Opcode::ShiftRight: return index([&](int t) { return a[t] >> b[t]; });
      case Opcode::BitAnd: return index([&](int t) { return a[t] & b[t]; });
      case Opcode::BitOr: return index([&](int t) { return a[t] | b[t]; });
      case Opcode::MultiplyShift:
        return index([&](int t) {
          return uint64_t{static_cast<uint32_t>(a[t])} * static_cast<uint32_t>(b[t]) >> c[t];
        });
      case Opcode::Constant:
      case Opcode::Cast:
      case Opcode::Compute: return compute(instruction);
      case Opcode::Select: return select(instruction);
      case Opcode::Barrier:
      case Opcode::ClusterBarrier:
        if (checker_ != nullptr) {
          checker_->barrier(static_cast<int>(touches(instruction, {}).size()),
                            instruction.opcode == Opcode::ClusterBarrier);
        }
        return;
      case Opcode::Store:
        if (instruction.op != nullptr) return combine_in_memory(instruction);
        [[fallthrough]];
      default: with_size(size_of(instruction.type), [&](auto size) { access<size>(instruction); });
    }
  }

  void spread_undefined(const Instruction& instruction) {
    if (checker_ == nullptr) return;
    for (int t = 0; t < threads_; ++t) {
      undefined(instruction.result, t) =
          undefined(instruction.operands[0], t) | undefined(instruction.operands.back(), t);
    }
  }

  void move(Register to, int thread, Register from, int from_thread) {
    std::memcpy(bytes(to, thread), bytes(from, from_thread),
                std::max(8, size_of(kernel_.registers[to])));
    if (checker_ != nullptr) undefined(to, thread) = undefined(from, from_thread);
  }

  void select(const Instruction& instruction) {
    const Register condition = instruction.operands[0];
    for (int t = 0; t < threads_; ++t) {
      move(instruction.result, t,
           instruction.operands[*bytes(condition, t) != std::byte{0} ? 1 : 2], t);
      if (checker_ != nullptr) undefined(instruction.result, t) |= undefined(condition, t);
    }
  }

  void realign(const Instruction& instruction) {
    const int64_t* shift = words(instruction.operands.back());
    for (int k = 0; k < instruction.width; ++k) {
      for (int t = 0; t < threads_; ++t)
        move(instruction.result + k, t, instruction.operands[shift[t] + k], t);
    }
  }

  // Each of a cluster's blocks has its own copy of every shared array, and each peer of a window.
  int buffer_of(const Place& place, const int64_t* selector, int thread) const {
    if (place.window != kNone)
      return static_cast<int>((selector[thread] + 1) * kernel_.buffers.size()) + place.buffers[0];
    if (!place.shared || kernel_.cluster == 1)
      return place.buffers[selector == nullptr ? 0 : selector[thread]];
    return place.buffers[0] * kernel_.cluster +
           (selector == nullptr ? thread / kernel_.threads : static_cast<int>(selector[thread]));
  }

  // The threads that an instruction's guards let through, with their part of `place`.
  std::span<const Touch> touches(const Instruction& instruction, const Place& place) {
    const auto optional = [&](Register reg) { return reg == kNone ? nullptr : words(reg); };
    const int64_t* guard = optional(instruction.guard);
    const int64_t* head = optional(instruction.head);
    const int64_t* tail = optional(instruction.tail);
    const int64_t* selector = optional(place.selector);
    const int64_t* address = optional(place.address);
    std::vector<Touch>& list = touches_[&place == &instruction.target ? 1 : 0];
    size_t count = 0;
    const int64_t width = instruction.width;
    for (int t = 0, threads = threads_; t < threads; ++t) {
      const int64_t first = head == nullptr ? 0 : std::max<int64_t>(0, -head[t]);
      const int64_t last = tail == nullptr ? width : std::min(width, tail[t] + 1);
      if ((guard != nullptr && guard[t] < 0) || first >= last) continue;
      list[count++] = Touch({t, address == nullptr ? 0 : buffer_of(place, selector, t),
                             address == nullptr ? 0 : address[t], static_cast<int>(first),
                             static_cast<int>(last)});
    }
    return {list.data(), count};
  }

  std::byte* const* bases(const Place& place) const {
    return (place.shared ? shared_bases_ : global_bases_).data();
  }

  template <int kSize>
  void access(const Instruction& instruction) {
    constexpr int64_t kPitch = kSize > 8 ? 2 : 1;
    const Place& place = instruction.place;
    const std::span<const Touch> sources = touches(instruction, place);
    std::byte* const* const buffers = bases(place);
    if (instruction.opcode == Opcode::Copy) {
      const std::span<const Touch> targets = touches(instruction, instruction.target);
      std::byte* const* const tiles = bases(instruction.target);
      if (checker_ != nullptr) check_copy(instruction, sources, targets);
      for (size_t i = 0; i < sources.size(); ++i) {
        const Touch from = sources[i];
        const int64_t bytes = int64_t{kSize} * (from.last - from.first);
        std::byte* target = tiles[targets[i].buffer] + (targets[i].address + from.first) * kSize;
        const std::byte* source = buffers[from.buffer] + (from.address + from.first) * kSize;
        // A whole vector is one move, with no call.
        if (bytes == kVectorBytes) {
          std::memcpy(target, source, kVectorBytes);
        } else {
          std::memcpy(target, source, bytes);
        }
      }
      return;
    }
    if (checker_ != nullptr) check_load_or_store(instruction, sources);
    const bool loads = instruction.opcode == Opcode::Load;
    int64_t* lanes[kVectorBytes];
    for (int k = 0; k < instruction.width; ++k)
      lanes[k] = words(loads ? instruction.result + k : instruction.operands[k]);
    for (const Touch touch : sources) {
      std::byte* elements = buffers[touch.buffer] + touch.address * kSize;
      for (int64_t k = touch.first; k < touch.last; ++k) {
        if (loads) {
          std::memcpy(lanes[k] + kPitch * touch.thread, elements + k * kSize, kSize);
        } else {
          std::memcpy(elements + k * kSize, lanes[k] + kPitch * touch.thread, kSize);
        }
      }
    }
  }

  void combine_in_memory(const Instruction& instruction) {
    const std::span<const Touch> list = touches(instruction, instruction.place);
    if (checker_ != nullptr)
      checker_->inspect(instruction.place, instruction, list, /*writes=*/true);
    for (const Touch& touch : list) {
      std::byte* const at = global_bases_[touch.buffer] + touch.address * size_of(instruction.type);
      write_number(instruction.type,
                   instruction.op->evaluate(read_number(instruction.type, at),
                                            number(instruction.operands[0], touch.thread)),
                   at);
    }
  }

  void check_copy(const Instruction& instruction, std::span<const Touch> sources,
                  std::span<const Touch> targets) {
    checker_->inspect(instruction.place, instruction, sources, /*writes=*/false);
    checker_->inspect(instruction.target, instruction, targets, /*writes=*/true);
    for (size_t i = 0; i < sources.size(); ++i) {
      const Touch& from = sources[i];
      for (int k = from.first; k < from.last; ++k) {
        checker_->write(true, targets[i].buffer, targets[i].address + k, from.thread,
                        checker_->read(false, from.buffer, from.address + k, from.thread));
      }
    }
  }

  void check_load_or_store(const Instruction& instruction, std::span<const Touch> list) {
    const bool loads = instruction.opcode == Opcode::Load;
    const bool shared = instruction.place.shared;
    checker_->inspect(instruction.place, instruction, list, !loads);
    if (loads) std::fill_n(&undefined(instruction.result, 0), instruction.width * threads_, 1);
    for (const Touch& touch : list) {
      for (int k = touch.first; k < touch.last; ++k) {
        if (loads) {
          undefined(instruction.result + k, touch.thread) =
              checker_->read(shared, touch.buffer, touch.address + k, touch.thread) ? 0 : 1;
        } else {
          checker_->write(shared, touch.buffer, touch.address + k, touch.thread,
                          undefined(instruction.operands[k], touch.thread) == 0);
        }
      }
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Checker* checker_;
  int threads_;
  int64_t block_ = 0;
  // Within an If, its condition.
  Register assigns_ = kNone;
  std::shared_ptr<std::byte> shared_;
  std::vector<std::byte*> shared_bases_, global_bases_;
  // For an instruction's place, and for its target.
  std::vector<Touch> touches_[2] = {std::vector<Touch>(threads_), std::vector<Touch>(threads_)};
  std::vector<size_t> offsets_;
  std::vector<int64_t> words_;
  std::vector<uint8_t> undefined_;
  std::tuple<std::array<std::vector<int64_t>, 2>, std::array<std::vector<double>, 2>,
             std::array<std::vector<Complex>, 2>>
      columns_;
  std::vector<const Instruction*> per_block_;
  // For each section or loop among those, its end.
  std::map<size_t, size_t> ends_;
};

}  // namespace

void execute(const Kernel& kernel, const Launch& launch) {
  BlockExecutor executor(kernel, launch, nullptr);
  for (int64_t block = 0; block < launch.blocks / kernel.cluster; ++block) executor.run(block);
}

MemoryCounts execute_checked(const Kernel& kernel, const Launch& launch, uint64_t seed) {
  Checker checker(kernel, launch);
  BlockExecutor executor(kernel, launch, &checker);
  std::vector<int> blocks = sequence(launch.blocks / kernel.cluster);
  std::shuffle(blocks.begin(), blocks.end(), std::mt19937_64(seed));
  for (const int block : blocks) executor.run(block);
  return checker.finish();
}

}  // namespace meshfuse
