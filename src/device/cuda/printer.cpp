#include "device/cuda/printer.h"

#include <algorithm>
#include <utility>

#include "base/gpu.h"
#include "base/integer.h"
#include "base/text.h"
#include "device/cuda/prelude.h"
#include "device/cuda/spelling.h"

namespace meshfuse {
namespace {

bool is_extreme(const Instruction& instruction) {
  return instruction.opcode == Opcode::Compute &&
         (instruction.op->name == "maximum" || instruction.op->name == "minimum");
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), values_(kernel.registers.size()) {
    const bool has_loop = kernel.has(Opcode::Loop);
    for (const Instruction& instruction : kernel.code) {
      const bool guarded =
          instruction.guard != kNone || instruction.head != kNone || instruction.tail != kNone;
      if (instruction.opcode == Opcode::Copy &&
          (guarded || instruction.width * size_of(instruction.type) < kVectorBytes || has_loop))
        copies_are_unguarded_ = false;
    }
  }

  std::string source() {
    // These are in the source because kernels are cached by it.
    if (kernel_.resident_blocks > 0)
      line(formatted("// At most {} blocks on a multiprocessor", kernel_.resident_blocks));
    if (!kernel_.shared.empty())
      line(formatted("// {} bytes of shared memory", kernel_.shared_bytes()));
    if (kernel_.cluster > 1) assembly("barrier.cluster.arrive.relaxed.aligned;");
    const bool holds_back = kernel_.shares_gpu && (kernel_.opens || kernel_.closes);
    line("follow_previous_kernel();");
    if (!holds_back) line("admit_next_kernel();");
    if (!kernel_.shared.empty()) line("extern __shared__ __align__(128) u8 shared[];");
    for (size_t i = 0; i < kernel_.shared.size(); ++i) {
      const Kernel::SharedArray& array = kernel_.shared[i];
      line(formatted("{0}* const s{1} = ({0}*)(shared + {2});", cuda_type(array.type), i,
                     array.byte_offset));
    }
    // Sections return, and the meeting must be closed all the same.
    if (kernel_.opens) {
      line("if (open_as_grid(meeting)) [&] {");
    } else if (kernel_.meets()) {
      line("[&, is_broken = meeting.place->is_broken] {");
    }
    for (const Instruction& instruction : kernel_.code) print(instruction);
    if (kernel_.meets()) line("}();");
    if (kernel_.closes) line(formatted("close_as_grid(meeting, {});", kernel_.opens));
    const std::string code = formatted("extern \"C\" __global__ void {} {}(\n    {}) {{\n{}}}\n",
                                       attributes(), kKernelName, parameters(), body_);
    return prelude_for(code) + "\n" + code;
  }

 private:
  struct Value {
    std::string text;
    // A loaded element also keeps the words that it came in, so that moving it converts nothing.
    std::vector<std::string> words{};
    int byte = 0;
    // The f32 that an f16 or bf16 was rounded from.
    std::string unrounded{};
    // Whether ptxas might take it for a negation, which `pick` is there to guard against.
    bool may_be_negated = false;
  };

  std::string attributes() const {
    std::string text = formatted("__launch_bounds__({}", kernel_.threads);
    if (kernel_.least_resident_blocks > 0) text += formatted(", {}", kernel_.least_resident_blocks);
    if (kernel_.cluster > 1) text += formatted(") __cluster_dims__({}, 1, 1", kernel_.cluster);
    return text + ")";
  }

  // No __restrict__: it would let loads move ahead of the wait for the previous kernel.
  std::string parameters() const {
    std::vector<std::string> list;
    for (const Kernel::Buffer& buffer : kernel_.buffers) {
      list.push_back(buffer.is_window ? formatted("const i64* b{}", list.size())
                                      : formatted("{}{}* b{}", buffer.written ? "" : "const ",
                                                  cuda_type(buffer.type), list.size()));
    }
    for (size_t i = 0; i < kernel_.arguments.size(); ++i)
      list.push_back(formatted("{} a{}", name_of(kernel_.arguments[i]), i));
    if (kernel_.has(Opcode::Table)) list.emplace_back("const i64* table");
    if (kernel_.has(Opcode::Report)) list.emplace_back("longlong2* fault");
    if (kernel_.meets()) list.emplace_back("const __grid_constant__ Meeting meeting");
    return join(list);
  }

  void line(const std::string& text) { body_.append("  ").append(text).append("\n"); }

  void assembly(std::string_view code) {
    line(formatted(R"(asm volatile("{}" ::: "memory");)", code));
  }
  const std::string& text(Register reg) const { return values_[reg].text; }

  void print(const Instruction& instruction) {
    const auto is_loaded = [&](Register reg) { return !values_[reg].words.empty(); };
    // Only what is pure comes before Shuffle. A load's address is computed, and so never loaded.
    if (instruction.opcode != Opcode::Load && instruction.opcode != Opcode::Realign &&
        (instruction.opcode >= Opcode::Shuffle ||
         std::ranges::any_of(instruction.operands, is_loaded)))
      finish_loads();
    // As late as can be, so that other loads do not wait for the answer.
    if (instruction.opcode == Opcode::Section) may_use_windows_ = false;
    if (instruction.place.window != kNone && !kernel_.opens &&
        !std::exchange(may_use_windows_, true))
      line("if (is_broken) return;");
    switch (instruction.opcode) {
      case Opcode::Constant:
        values_[instruction.result] = {spell_constant(instruction.type, instruction.number)};
        if (text(instruction.result)[0] == '-')
          values_[instruction.result] = {"(" + text(instruction.result) + ")"};
        return;
      case Opcode::Argument:
        values_[instruction.result] = {formatted("a{}", instruction.slot)};
        return;
      case Opcode::Window:
        values_[instruction.result] = {formatted("r{}", instruction.result)};
        return line(formatted("const auto r{} = window_at<{}>(b{}, {});", instruction.result,
                              cuda_type(kernel_.buffers[instruction.slot].type), instruction.slot,
                              text(instruction.operands[0])));
      case Opcode::Load: return load(instruction);
      case Opcode::Realign: return realign(instruction);
      case Opcode::Store: return store(instruction);
      case Opcode::Report:
        return line(formatted("{}*fault = {{{}, {}}};", guard(instruction),
                              text(instruction.operands[0]), text(instruction.operands[1])));
      case Opcode::Section:
        open_.push_back(instruction.opcode);
        return line(guard(instruction) + "{");
      case Opcode::If:
        open_.push_back(instruction.opcode);
        return line(formatted("if ({}) {{", text(instruction.operands[0])));
      case Opcode::Loop:
        open_.push_back(instruction.opcode);
        values_[instruction.result] = {formatted("r{}", instruction.result)};
        line("#pragma unroll 1");
        return line(formatted("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", name_of(instruction.type),
                              text(instruction.result), text(instruction.operands[0])));
      case Opcode::End:
        line(open_.back() == Opcode::Section ? "return; }" : "}");
        return open_.pop_back();
      case Opcode::Copy: return copy(instruction);
      case Opcode::Prefetch:
        return line(formatted("{}prefetch({});", guard(instruction), pointer(instruction.place)));
      case Opcode::AwaitCopies: return assembly("cp.async.wait_all;");
      case Opcode::AwaitCluster: return assembly("barrier.cluster.wait.aligned;");
      case Opcode::Barrier:
        if (kernel_.has(Opcode::Copy)) assembly("cp.async.wait_all;");
        return line(guard(instruction) + "__syncthreads();");
      case Opcode::ClusterBarrier:
        return assembly("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;");
      case Opcode::Variable:
        values_[instruction.result] = {formatted("r{}", instruction.result)};
        return line(formatted("{} {} = {};", cuda_type(instruction.type), text(instruction.result),
                              text(instruction.operands[0])));
      case Opcode::Assign:
        return line(
            formatted("{} = {};", text(instruction.operands[0]), text(instruction.operands[1])));
      default:
        values_[instruction.result] = {formatted("r{}", instruction.result)};
        if (instruction.opcode == Opcode::Cast &&
            kernel_.registers[instruction.operands[0]] == DType::F32 &&
            (instruction.type == DType::F16 || instruction.type == DType::BF16)) {
          values_[instruction.result].unrounded = text(instruction.operands[0]);
        }
        values_[instruction.result].may_be_negated = may_be_negated(instruction);
        line(formatted("const {} r{} = {};", cuda_type(instruction.type), instruction.result,
                       expression(instruction)));
    }
  }

  bool has_negated_operand(const Instruction& instruction) const {
    return std::ranges::any_of(instruction.operands,
                               [&](Register reg) { return values_[reg].may_be_negated; });
  }

  bool may_be_negated(const Instruction& instruction) const {
    if (instruction.opcode == Opcode::Shuffle) return false;
    if (instruction.opcode == Opcode::Compute && instruction.op->name == "<key>") return false;
    const bool passes_on = instruction.opcode == Opcode::Cast ||
                           instruction.opcode == Opcode::Select || is_extreme(instruction);
    return !passes_on || has_negated_operand(instruction);
  }

  std::string expression(const Instruction& instruction) const {
    const auto operand = [&](size_t i) { return text(instruction.operands[i]); };
    const bool wide = instruction.type == DType::I64;
    const auto infix = [&](std::string_view op) {
      return formatted("{}{} {} {}", wide ? "(i64)" : "", operand(0), op, operand(1));
    };
    switch (instruction.opcode) {
      case Opcode::Thread: return "threadIdx.x";
      case Opcode::Block: return "blockIdx.x";
      case Opcode::Search:
        return formatted("search(table + {}, {}, {})", operand(1), operand(2), operand(0));
      case Opcode::Table: return formatted("table[{}]", operand(0));
      case Opcode::Merge:
        return formatted("merge_bits<{}>({}, {})", cuda_type(instruction.type), operand(0),
                         operand(1));
      case Opcode::Wrap: return formatted("wrap_id({}, {})", operand(0), operand(1));
      case Opcode::NonNegative: return operand(0) + " >= 0";
      case Opcode::Shuffle:
        return formatted("shuffle<{}>({}, {})", cuda_type(instruction.type), operand(0),
                         instruction.slot);
      case Opcode::Philox:
        return formatted("philox({}, {}, {})", operand(0), operand(1), operand(2));
      case Opcode::Add: return infix("+");
      case Opcode::Multiply: return infix("*");
      case Opcode::ShiftRight: return infix(">>");
      case Opcode::BitAnd: return infix("&");
      case Opcode::BitOr: return infix("|");
      case Opcode::Minimum:
        return formatted("pick<{2}>({0} < {1}, {0}, {1})", operand(0), operand(1),
                         name_of(instruction.type));
      case Opcode::Divide:
        return formatted("({0}){1} / ({0}){2}", wide ? "u64" : "u32", operand(0), operand(1));
      case Opcode::MultiplyShift:
        return formatted("(u64)(u32){} * (u32){} >> {}", operand(0), operand(1), operand(2));
      case Opcode::Cast:
        return spell_cast(kernel_.registers[instruction.operands[0]], instruction.type, operand(0));
      case Opcode::Select:
        if (is_floating(instruction.type))
          return formatted("{} ? {} : {}", operand(0), operand(1), operand(2));
        return formatted("pick<{}>({}, {}, {})", cuda_type(instruction.type), operand(0),
                         operand(1), operand(2));
      default: break;
    }
    MF_ASSERT(instruction.opcode == Opcode::Compute);
    if (instruction.type == DType::I32 && is_extreme(instruction) &&
        !has_negated_operand(instruction))
      return formatted("{}({}, {})", instruction.op->name.substr(0, 3), operand(0), operand(1));
    const std::string_view pattern =
        instruction.op->cuda(kernel_.registers[instruction.operands[0]]);
    std::string spelled;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] != '$') {
        spelled += pattern[i];
      } else if (const char key = pattern[++i]; key == 'T') {
        spelled += name_of(instruction.type);
      } else {
        spelled += key == 'U' ? (wide ? "u64" : "u32") : operand(key - '0');
      }
    }
    return spelled;
  }

  std::string guard(const Instruction& instruction) const {
    return instruction.guard == kNone ? "" : formatted("if ({} >= 0) ", text(instruction.guard));
  }

  std::string pointer(const Place& place) const {
    std::string base = place.window != kNone
                           ? text(place.window)
                           : formatted("{}{}", place.shared ? 's' : 'b', place.buffers[0]);
    if (place.shared && place.selector != kNone)
      base = formatted("in_block({}, {})", base, text(place.selector));
    for (size_t i = 1; i < place.buffers.size(); ++i) {
      base = formatted("({} == {} ? b{} : {})", text(place.selector), i, place.buffers[i], base);
    }
    return formatted("{} + {}", base, text(place.address));
  }

  // The last two arguments of the helpers that may move only some lanes, or nothing.
  std::string lane_bounds(const Instruction& instruction) const {
    if (instruction.head == kNone && instruction.tail == kNone) return "";
    return formatted(
        "{}, {}", instruction.head == kNone ? "0" : text(instruction.head),
        instruction.tail == kNone ? std::to_string(instruction.width - 1) : text(instruction.tail));
  }

  void load(const Instruction& instruction) {
    const std::string_view type = vector_type(size_of(instruction.type) * instruction.width);
    const std::string name = formatted("v{}", instruction.result);
    // A loop that streams through memory will want the rest of each cache line.
    const bool streams = contains(open_, Opcode::Loop) && !instruction.place.shared &&
                         instruction.place.window == kNone && !has_lookups_ &&
                         size_of(instruction.type) * instruction.width > 1;
    const std::string value = formatted("{}((const {}*)({}))", streams ? "load_line" : "*", type,
                                        pointer(instruction.place));
    std::vector<std::string> whole;
    if (instruction.head != kNone) whole.push_back(text(instruction.head) + " >= 0");
    if (instruction.tail != kNone)
      whole.push_back(formatted("{} >= {}", text(instruction.tail), instruction.width - 1));
    const std::string happens =
        instruction.guard == kNone ? "true" : text(instruction.guard) + " >= 0";
    if (!whole.empty()) {
      line(formatted("{0} {1} = {{}}; if ({2} && {3}) {1} = {4};", type, name, happens,
                     join(whole, " && "), value));
      cut_vectors_.emplace_back(formatted("({} && !({}))", happens, join(whole, " && ")),
                                formatted("{} = load_lanes<{}>({}, {});", name, type,
                                          pointer(instruction.place), lane_bounds(instruction)));
    } else if (instruction.guard != kNone) {
      line(formatted("{0} {1} = {{}}; if ({2}) {1} = {3};", type, name, happens, value));
    } else {
      line(formatted("const {} {} = {};", type, name, value));
    }
    unpack(instruction, name);
  }

  // The rare vectors that a buffer's end cuts wait for a run of loads to end, since a branch
  // between loads keeps them from being in flight together.
  void finish_loads() {
    if (!cut_vectors_.empty()) {
      line(formatted("if ({}) {{",
                     join(cut_vectors_, " | ", [](const auto& cut) { return cut.first; })));
      for (const auto& [is_cut, load] : cut_vectors_) line(formatted("  if {} {}", is_cut, load));
      line("}");
    }
    for (const std::string& realignment : realignments_) line(realignment);
    cut_vectors_.clear();
    realignments_.clear();
  }

  void realign(const Instruction& instruction) {
    const Register* operands = instruction.operands.data();
    const std::string name = formatted("v{}", instruction.result);
    realignments_.push_back(formatted("const uint4 {} = realign<{}>({}, {}, {});", name,
                                      size_of(instruction.type), vector_of(instruction, operands),
                                      vector_of(instruction, operands + instruction.width),
                                      text(instruction.operands.back())));
    unpack(instruction, name);
  }

  // Makes the instruction's results the elements of the vector called `name`.
  void unpack(const Instruction& instruction, const std::string& name) {
    const int size = size_of(instruction.type);
    const int bytes = size * instruction.width;
    for (int lane = 0; lane < instruction.width; ++lane) {
      Value& element = values_[instruction.result + lane];
      element.byte = lane * size % 4;
      for (int word = lane * size / 4; word <= (lane * size + size - 1) / 4; ++word) {
        element.words.push_back(bytes <= 4 ? name : name + "." + "xyzw"[word]);
      }
      element.text = size >= 4 ? from_words(instruction.type, element.words.data())
                               : formatted("({})({} >> {})", cuda_type(instruction.type),
                                           element.words[0], 8 * element.byte);
    }
  }

  // Elements of 1 or 2 bytes that fill a word or half of one, joined by byte permutes.
  Value pack(const Register* elements, int count, int size) const {
    if (count == 1) {
      const Value& value = values_[elements[0]];
      return value.words.empty() ? Value{value.text} : Value{value.words[0], {}, value.byte};
    }
    // One instruction rounds two floats and packs them.
    if (const std::string& low = values_[elements[0]].unrounded;
        count == 2 && !low.empty() && !values_[elements[1]].unrounded.empty()) {
      return {formatted("two_{}({}, {})", name_of(kernel_.registers[elements[0]]), low,
                        values_[elements[1]].unrounded)};
    }
    Value low = pack(elements, count / 2, size);
    const Value high = pack(elements + count / 2, count / 2, size);
    const int half = count / 2 * size;
    if (low.text == high.text && high.byte == low.byte + half) return low;
    int selector = 0;
    for (int i = 0; i < half; ++i)
      selector |= (low.byte + i) << (4 * i) | (4 + high.byte + i) << (4 * (half + i));
    return {formatted("__byte_perm({}, {}, {:#x})", low.text, high.text, selector)};
  }

  std::string vector_of(const Instruction& instruction, const Register* elements) const {
    const int size = size_of(instruction.type);
    const int per_word = std::min(instruction.width, std::max(1, 4 / size));
    std::vector<std::string> words;
    for (int lane = 0; lane < instruction.width; lane += per_word) {
      const Value& value = values_[elements[lane]];
      if (size < 4) {
        const Value packed = pack(elements + lane, per_word, size);
        words.push_back(packed.byte == 0 ? packed.text
                                         : formatted("{} >> {}", packed.text, 8 * packed.byte));
      } else if (value.words.empty()) {
        append_words(instruction.type, value.text, words);
      } else {
        words.append_range(value.words);
      }
    }
    const std::string_view type = vector_type(size * instruction.width);
    return words.size() == 1 ? formatted("({})({})", type, words[0])
                             : formatted("{}{{{}}}", type, join(words));
  }

  void store(const Instruction& instruction) {
    if (instruction.op != nullptr) {
      return line(formatted("{}atomicMax({}, {});", guard(instruction), pointer(instruction.place),
                            text(instruction.operands[0])));
    }
    const std::string_view type = vector_type(size_of(instruction.type) * instruction.width);
    const std::string value = vector_of(instruction, instruction.operands.data());
    const std::string bounds = lane_bounds(instruction);
    line(guard(instruction) +
         (bounds.empty()
              ? formatted("*({}*)({}) = {};", type, pointer(instruction.place), value)
              : formatted("store_lanes({}, {}, {});", pointer(instruction.place), value, bounds)));
  }

  void copy(const Instruction& instruction) {
    const std::string bounds = lane_bounds(instruction);
    // With no branch between them, plain loads are all in flight together, and a little faster.
    if (copies_are_unguarded_) {
      return line(formatted("*({0}*)({1}) = __ldcg((const {0}*)({2}));",
                            vector_type(size_of(instruction.type) * instruction.width),
                            pointer(instruction.target), pointer(instruction.place)));
    }
    line(formatted(
        "{}{}<{}>({}, {}{});", guard(instruction), bounds.empty() ? "copy_async" : "copy_lanes",
        vector_type(size_of(instruction.type) * instruction.width), pointer(instruction.target),
        pointer(instruction.place), bounds.empty() ? "" : ", " + bounds));
  }

  const Kernel& kernel_;
  std::vector<Value> values_;
  bool copies_are_unguarded_ = true;
  bool may_use_windows_ = false;
  bool has_lookups_ = kernel_.has(Opcode::Wrap);
  // For each, whether it is cut, and how to read it then.
  std::vector<std::pair<std::string, std::string>> cut_vectors_;
  std::vector<std::string> realignments_;
  std::string body_;
  // The Ifs, sections and loops that have not ended.
  std::vector<Opcode> open_;
};

}  // namespace

std::string print_cuda(const Kernel& kernel) { return Printer(kernel).source(); }

}  // namespace meshfuse
