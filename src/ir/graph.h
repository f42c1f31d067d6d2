#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/domain.h"
#include "meshfuse/fusion.h"
#include "scalar/number.h"

namespace meshfuse {

struct Op;

/// A position in `Graph::nodes`.
using ValueId = int;

/// One value and the op that makes it.
struct Node {
  const Op* op = nullptr;
  /// Keeps an op that is no row of the table.
  std::shared_ptr<const Op> own_op;
  std::vector<ValueId> operands;
  /// One list for each of the op's integer parameters.
  std::vector<std::vector<Size>> integers;
  /// A real literal's value. Other literals hold theirs in `integers`.
  double real = 0;

  DType type = DType::F32;
  std::vector<Size> shape;
  /// Made of literals alone, and so promoted as one.
  bool weak = false;
  /// The type in which an elementwise op's operands meet.
  DType common = DType::F32;

  std::string name;
  /// What the user pinned; after propagation, the whole layout. A value that depends on no input
  /// then still has no mesh: it is computed wherever it is used.
  Layout layout;
  /// After propagation, where each operand that has a mesh must be.
  std::vector<Layout> needs;
  /// For `explain`: where the first user of a value with no mesh computes it, or where a value
  /// would be if its move had not been put off.
  std::shared_ptr<const Layout> used_on;
  std::vector<DomainStep> schedule;
  bool cut = false;
  /// After propagation: whether the program says how it is stored, which later passes must keep.
  bool is_pinned = false;
  /// Why the value has its layout, for `explain`.
  std::string reason;
  /// The op that was called, if it was written out as this node and others.
  const Op* origin = nullptr;
  /// "file:line:column" if it came from text.
  std::string source;

  /// The same op on the same operands, with nothing said of its value.
  Node bare() const;
  /// `text`, after the source if there is one.
  std::string located(const std::string& text) const {
    return source.empty() ? text : source + ": " + text;
  }
};

struct Output {
  std::string name;
  ValueId value;
  Layout layout;
  std::string source;
  /// The position among the inputs of one whose memory it takes.
  std::optional<int> into{};
};

/// Operands come before their users.
struct Graph {
  std::vector<Mesh> meshes;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<Output> outputs;
  /// For each loss, what `grad` has made of the adjoints of values. None stands for zero.
  std::map<ValueId, std::map<ValueId, std::optional<ValueId>>> adjoints{};
  /// While a user builds it: the names of the inputs and scalars, and of the outputs.
  std::set<std::string> argument_names{}, output_names{};

  const Node& operator[](ValueId id) const { return nodes[id]; }
  ValueId size() const { return static_cast<ValueId>(nodes.size()); }

  /// Appends a node after working out its type and shape. Throws if its arguments are wrong.
  ValueId add(Node node);
  /// Appends a node as it is.
  ValueId append(Node node);
  /// Records a mesh, unless it is there already.
  void declare(const Mesh& mesh);
  std::vector<ValueId> scalars() const;
  /// The inputs and then the outputs.
  std::vector<ValueId> arguments() const;
  /// Whether some output depends on each value, if the `given` ones need not be computed.
  std::vector<bool> live(const std::set<ValueId>& given = {}) const;
  /// How often each value is an output, or an operand of a live one.
  std::vector<int> live_uses(const std::set<ValueId>& given = {}) const;
  /// For each value, the nodes that use it. An output counts among its own.
  std::vector<std::set<ValueId>> users() const;
  /// A node that copies a value into a layout.
  Node copy_of(ValueId id, Layout layout, std::string reason) const;
  /// The value's name, or "%7".
  std::string label(ValueId id) const;
};

using GraphPointer = std::shared_ptr<Graph>;

/// Fills `result` from `graph`, node by node. `add` gets each with its operands' images, and
/// returns its own.
void rewrite(const Graph& graph, Graph& result, const std::function<ValueId(Node)>& add);

/// The graph without the values that no output depends on, but for its inputs and scalars.
Graph without_dead_values(const Graph& graph);

/// Has each value computed once: later users of a repeat take the first. A repeat that has a name
/// stays, as a copy. Sizes must be known.
Graph merge_repeats(const Graph& graph);

/// The node with all that was said of it, but as a copy of another value.
Node as_copy_of(Node node, ValueId value);

/// What a call gives a scalar, in its type. Throws if it gives nothing, or nothing that fits.
Number scalar_value(const Node& scalar, const Scalars& scalars);

/// The text form. The parser reads it back, unless the compiler has added ops of its own.
std::string print(const Graph& graph);

/// The structure that every stage keeps.
void verify(const Graph& graph);

}  // namespace meshfuse
