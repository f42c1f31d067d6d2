#pragma once

#include <complex>
#include <concepts>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "meshfuse/dtype.h"
#include "meshfuse/layout.h"
#include "meshfuse/size.h"

namespace meshfuse {

struct Graph;

/// Which side of a split gets the stated size.
enum class Side { Inner, Outer };

/// A global tensor in a fusion. A cheap handle.
class Value {
 public:
  Value(std::shared_ptr<Graph> graph, int id) : graph_(std::move(graph)), id_(id) {}

  DType type() const;
  std::vector<Size> shape() const;
  /// As declared or pinned. It has no mesh if propagation is to choose.
  Layout layout() const;

  /// Names the value for `explain` and the text form.
  Value name(const std::string& name) const;
  /// Fixes the value's layout. Propagation never changes it.
  Value pin(const Layout& layout) const;
  /// Stores the value, so that its users run in a later kernel.
  Value cut() const;

  // A layout or a schedule by hand. These calls change the loop domain, which starts as the value's
  // dimensions.
  Value split(int axis, const Size& size, Side side = Side::Inner) const;
  Value merge(int outer, int inner) const;
  /// `order` lists the present positions in their new order.
  Value reorder(const std::vector<int>& order) const;
  /// Binds a loop axis to a mesh axis, by its name or as "DIDx", "DIDy" or "DIDz". Or schedules the
  /// value's kernel by hand, with "BIDx" to "BIDz", "TIDx" to "TIDz", "vector" or "unroll".
  Value parallelize(int axis, const std::string& on) const;
  /// Stores the value with these loop axes from outermost to innermost; by default in loop order.
  Value set_allocation(const std::vector<int>& order = {}) const;

  const std::shared_ptr<Graph>& graph() const { return graph_; }
  int id() const { return id_; }

 private:
  std::shared_ptr<Graph> graph_;
  int id_;
};

/// A value, or a number, which takes the type of the tensors beside it as in PyTorch.
struct Operand {
  Operand(const Value& value) : content(value) {}
  Operand(const Size& size) : content(size) {}
  Operand(bool flag) : content(flag) {}
  template <std::integral T>
  Operand(T number) : content(Size(number)) {}
  template <std::floating_point T>
  Operand(T number) : content(static_cast<double>(number)) {}

  std::variant<Value, Size, bool, double> content;
};

/// What a call passes for a scalar. It is converted to the scalar's declared type.
using Scalar = std::variant<int64_t, double, std::complex<double>>;
using Scalars = std::map<std::string, Scalar>;

/// A tensor program on global tensors. Copies of a Fusion refer to one program.
class Fusion {
 public:
  Fusion();

  /// The one that a value is in.
  static Fusion of(const Value& value);

  /// Reads the text form. Errors start with `source_name`, the line and the column.
  static Fusion parse(std::string_view text, const std::string& source_name = "<program>");
  static Fusion read(const std::string& path);
  /// Writes the text form.
  std::string to_string() const;

  /// Declares a mesh. Layouts declare theirs, so this only matters for making one the first.
  void add_mesh(const Mesh& mesh);
  /// With no mesh in `layout`, the input is replicated over the first mesh.
  Value input(const std::string& name, DType type, const std::vector<Size>& shape,
              const Layout& layout = {});
  /// A number that each call passes. It promotes as a literal, and never causes a new plan.
  Value scalar(const std::string& name, DType type);
  /// With no mesh in `layout`, the output is sharded as propagated.
  void output(const std::string& name, const Value& value, const Layout& layout = {});
  /// Delivers it in an input's memory, as if all inputs were read first. With the input's shape and
  /// no mesh in `layout`, it is sharded as the input is.
  void output_into(const std::string& name, const Value& value, const Value& input,
                   const Layout& layout = {});

  /// Gives an output another layout.
  void deliver(const std::string& output, const Layout& layout);

  std::vector<Mesh> meshes() const;
  std::vector<std::string> input_names() const;
  std::vector<std::string> scalar_names() const;

  const std::shared_ptr<Graph>& graph() const { return graph_; }

 private:
  std::shared_ptr<Graph> graph_;
};

}  // namespace meshfuse
