#include <algorithm>
#include <span>

#include "base/lists.h"
#include "base/text.h"
#include "ir/ops/op.h"

namespace meshfuse {
namespace {

std::string layout_suffix(const Layout& layout) {
  const std::string text = layout.to_string();
  if (text.empty()) return "";
  return (layout.mesh ? " on " : " ") + text;
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph), labels_(graph.size()) {
    // In an expression a value hides a size of its name, so only an input may share one.
    std::set<std::string> taken;
    for (const Node& node : graph.nodes) {
      reserved_.insert(node.name);
      for (const std::vector<Size>& list : node.integers) {
        for (const Size& size : list) taken.merge(size.names());
      }
    }
    reserved_.insert_range(taken);
    for (const ValueId id : graph.inputs) taken.insert(labels_[id] = graph[id].name);
    for (const ValueId id : graph.scalars()) taken.insert(labels_[id] = graph[id].name);
    const auto claim = [&](ValueId id, const std::string& name) {
      if (labels_[id].empty() && !name.empty() && taken.insert(name).second) labels_[id] = name;
    };
    for (const Output& output : graph.outputs) claim(output.value, output.name);
    for (ValueId id = graph.size(); id-- > 0;) claim(id, graph[id].name);
  }

  std::string text() {
    for (const Mesh& mesh : graph_.meshes) text_ += "mesh " + mesh.to_string() + "\n";
    for (ValueId id = 0; id < graph_.size(); ++id) statement(id);
    for (const Output& output : graph_.outputs) {
      if (labels_[output.value] != output.name) {
        text_ += formatted("{} = {}\n", output.name, labels_[output.value]);
      }
      text_ += formatted("output {}{}{}\n", output.name, layout_suffix(output.layout),
                         output.into ? " into " + graph_[graph_.inputs[*output.into]].name : "");
    }
    return text_;
  }

 private:
  void statement(ValueId id) {
    const Node& node = graph_[id];
    std::string& label = labels_[id];
    if (node.op->kind == OpKind::Literal && node.name.empty() && node.layout == Layout() &&
        !node.cut) {
      label = expression(node);
      return;
    }
    while (label.empty()) {
      const std::string fresh = formatted("t{}", next_label_++);
      if (!reserved_.contains(fresh)) label = fresh;
    }
    if (node.op->kind == OpKind::Input) {
      text_ += formatted("input {}: {}{}", label, name_of(node.type), bracketed(node.shape));
    } else if (node.op->kind == OpKind::Scalar) {
      text_ += formatted("scalar {}: {}", label, name_of(node.type));
    } else {
      text_ += formatted("{} = {}", label, expression(node));
    }
    text_ += layout_suffix(node.layout) + "\n";
    std::vector<std::string> steps = mapped(node.schedule, &DomainStep::to_string);
    if (node.cut) steps.emplace_back("cut()");
    if (!steps.empty()) text_ += formatted("schedule {}: {}\n", label, join(steps));
  }

  std::string expression(const Node& node) const {
    if (node.op->kind == OpKind::Literal) {
      if (node.type == DType::Bool) return node.integers[0][0].is(0) ? "false" : "true";
      if (node.type == DType::F64) return to_string(Number(node.real));
      const Size& size = node.integers[0][0];
      return size.known() ? size.to_string() : "size(" + size.to_string() + ")";
    }
    auto operand = node.operands.begin();
    auto integers = node.integers.begin();
    const auto argument = [&](const Parameter& parameter) -> std::string {
      switch (parameter.kind) {
        case Parameter::Kind::Tensor: return labels_[*operand++];
        case Parameter::Kind::Tensors: {
          const auto others =
              std::ranges::count(node.op->parameters, Parameter::Kind::Tensor, &Parameter::kind);
          const std::span list(operand, node.operands.size() - others);
          operand += std::ssize(list);
          return "[" + join(list, ", ", [&](ValueId id) { return labels_[id]; }) + "]";
        }
        case Parameter::Kind::Integer: return join(*integers++);
        case Parameter::Kind::Integers: return bracketed(*integers++);
        case Parameter::Kind::Type: break;
      }
      return std::string(name_of(node.type));
    };
    std::vector<Parameter> given = node.op->parameters;
    if (given.back().is_optional &&
        std::ssize(node.operands) <
            std::ranges::count(given, Parameter::Kind::Tensor, &Parameter::kind))
      given.pop_back();
    return formatted("{}({})", node.op->name, join(given, ", ", argument));
  }

  const Graph& graph_;
  std::vector<std::string> labels_;
  std::set<std::string> reserved_;
  int next_label_ = 0;
  std::string text_;
};

}  // namespace

std::string print(const Graph& graph) { return Printer(graph).text(); }

}  // namespace meshfuse
