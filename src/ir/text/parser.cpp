// Statements and layouts of the text form.
#include <cstring>
#include <fstream>
#include <functional>

#include "base/text.h"
#include "ir/limits.h"
#include "ir/text/expressions.h"
#include "meshfuse/ops.h"

namespace meshfuse {
namespace {

class Parser {
 public:
  Parser(std::string_view text, const std::string& source_name)
      : tokens_(text, source_name), expressions_(tokens_, fusion_.graph()) {}

  Fusion program() {
    while (tokens_.peek().kind != Token::Kind::EndOfText) {
      statement();
      end_of_line();
    }
    return fusion_;
  }

  Layout lone_layout(const Mesh& mesh) {
    Layout layout = splits_on(mesh);
    storage(layout);
    end_of_line();
    return layout;
  }

 private:
  Graph& graph() { return *fusion_.graph(); }

  void end_of_line() {
    if (tokens_.peek().kind != Token::Kind::EndOfLine)
      tokens_.fail_expecting("the end of the line");
    tokens_.next();
  }

  void statement() {
    const Token start = tokens_.peek();
    if (tokens_.peek(1).text == "=") return assignment();
    const std::string keyword = tokens_.name("a statement");
    if (keyword == "mesh") return mesh();
    if (keyword == "input") return input();
    if (keyword == "scalar") return scalar();
    if (keyword == "output") return output();
    if (keyword == "schedule") return schedule();
    tokens_.fail(
        start,
        formatted("expected mesh, input, scalar, output, schedule or NAME = ..., found '{}'{}",
                  keyword, suggestion(keyword, {"mesh", "input", "scalar", "output", "schedule"})));
  }

  void mesh() {
    const Token start = tokens_.peek();
    const std::string name = tokens_.name("the mesh's name");
    tokens_.expect("=");
    std::vector<MeshAxis> axes;
    tokens_.list("(", ")", [&] {
      axes.push_back({tokens_.name("an axis name"), std::nullopt});
      tokens_.expect(":");
      if (!tokens_.accept("*")) axes.back().size = expressions_.integer();
      expressions_.define_size(axes.back().name);
    });
    std::vector<Size> ranks;
    if (tokens_.accept("ranks")) ranks = expressions_.integers("[", "]");
    tokens_.at(start, [&] { fusion_.add_mesh(Mesh(name, axes, ranks)); });
  }

  void input() {
    const Token start = tokens_.peek();
    const std::string name = tokens_.name("the input's name");
    tokens_.expect(":");
    const DType type = expressions_.type();
    const std::vector<Size> shape = expressions_.integers("[", "]");
    const Layout given = layout();
    const Value value = tokens_.at(start, [&] { return fusion_.input(name, type, shape, given); });
    graph().nodes[value.id()].source = tokens_.where(start);
    expressions_.define(name, value);
  }

  void scalar() {
    const Token start = tokens_.peek();
    const std::string name = tokens_.name("the scalar's name");
    tokens_.expect(":");
    const DType type = expressions_.type();
    expressions_.define(name, tokens_.at(start, [&] { return fusion_.scalar(name, type); }));
  }

  void assignment() {
    const Token start = tokens_.peek();
    const std::string name = tokens_.name("a name");
    tokens_.expect("=");
    Value value = expressions_.value();
    const Token layout_start = tokens_.peek();
    const Layout given = layout();
    if (!graph()[value.id()].name.empty() && given != Layout()) value = copy(value);
    value = tokens_.at(start, [&] { return value.name(name); });
    if (given != Layout()) tokens_.at(layout_start, [&] { value.pin(given); });
    std::string& source = graph().nodes[value.id()].source;
    if (source.empty()) source = tokens_.where(start);
    expressions_.define(name, value);
  }

  void output() {
    const Token start = tokens_.peek();
    const Value value = expressions_.named_value();
    const Layout given = layout();
    const std::optional<Value> input =
        tokens_.accept("into") ? std::optional(expressions_.named_value()) : std::nullopt;
    tokens_.at(start, [&] {
      const std::string name(start.text);
      input ? fusion_.output_into(name, value, *input, given) : fusion_.output(name, value, given);
    });
    graph().outputs.back().source = tokens_.where(start);
  }

  void schedule() {
    const Value value = expressions_.named_value();
    tokens_.expect(":");
    do {
      step(value);
    } while (tokens_.accept(",") && tokens_.peek().kind != Token::Kind::EndOfLine);
  }

  void step(const Value& value) {
    const Token start = tokens_.peek();
    const std::string name = tokens_.name("a step");
    tokens_.expect("(");
    std::function<void()> action;
    if (name == "split" || name == "merge" || name == "parallelize") {
      const int axis = expressions_.small_number();
      tokens_.expect(",");
      if (name == "merge") {
        action = [&, axis, inner = expressions_.small_number()] { value.merge(axis, inner); };
      } else if (name == "parallelize") {
        action = [&, axis, on = tokens_.name("an axis name")] { value.parallelize(axis, on); };
      } else {
        const Size size = expressions_.integer();
        const Side side =
            tokens_.accept(",") && tokens_.accept("outer") ? Side::Outer : Side::Inner;
        action = [&, axis, size, side] { value.split(axis, size, side); };
      }
    } else if (name == "reorder") {
      action = [&, order = expressions_.small_numbers("[", "]")] { value.reorder(order); };
    } else if (name == "set_allocation") {
      std::vector<int> order;
      if (tokens_.peek().text != ")") order = expressions_.small_numbers("[", "]");
      action = [&, order] { value.set_allocation(order); };
    } else if (name == "cut") {
      action = [&] { value.cut(); };
    } else {
      tokens_.fail(start, formatted("unknown step '{}'{}", name,
                                    suggestion(name, {"split", "merge", "reorder", "parallelize",
                                                      "set_allocation", "cut"})));
    }
    tokens_.accept(",");
    tokens_.expect(")");
    tokens_.at(start, action);
  }

  Layout layout() {
    Layout layout;
    if (tokens_.accept("on")) layout = splits_on(named_mesh());
    storage(layout);
    return layout;
  }

  Mesh named_mesh() {
    const Token token = tokens_.peek();
    const std::string name = tokens_.name("a mesh's name");
    std::vector<std::string> known;
    for (const Mesh& mesh : graph().meshes) {
      if (mesh.name() == name) return mesh;
      known.push_back(mesh.name());
    }
    tokens_.fail(token, formatted("unknown mesh '{}'{}", name, suggestion(name, known)));
  }

  Layout splits_on(const Mesh& mesh) {
    Layout layout;
    layout.mesh = mesh;
    tokens_.list("[", "]", [&] {
      std::vector<Split>& splits = layout.splits.emplace_back();
      if (tokens_.accept("_")) return;
      do {
        splits.push_back(split(mesh));
      } while (tokens_.accept("*"));
    });
    return layout;
  }

  Split split(const Mesh& mesh) {
    const Token start = tokens_.peek();
    const std::string axis = tokens_.name("a mesh axis or '_'");
    tokens_.at(start, [&] { return mesh.axis(axis); });
    if (!tokens_.accept(":")) return {axis};
    if (tokens_.accept("balanced")) return {axis, Split::Kind::Balanced};
    if (tokens_.accept("sizes"))
      return {axis, Split::Kind::Listed, expressions_.integers("(", ")")};
    if (tokens_.accept("cyclic"))
      return {axis, Split::Kind::Cyclic, expressions_.integers("(", ")")};
    if (tokens_.accept("repeat"))
      return {axis, Split::Kind::Repeated, expressions_.integers("(", ")")};
    tokens_.fail_expecting("balanced, sizes(..), cyclic(..) or repeat(..)");
  }

  void storage(Layout& layout) {
    if (tokens_.accept("partial"))
      tokens_.list("(", ")", [&] { layout.partial.push_back(tokens_.name("a mesh axis")); });
    if (tokens_.accept("order")) layout.order = expressions_.small_numbers("(", ")");
    if (tokens_.accept("halo")) layout.halo = expressions_.integers("(", ")");
    if (tokens_.accept("padding")) layout.padding = expressions_.integers("(", ")");
    if (tokens_.accept("strides")) layout.strides = expressions_.integers("(", ")");
    if (tokens_.accept("offset")) {
      tokens_.expect("(");
      layout.offset = expressions_.integer();
      tokens_.expect(")");
    }
    for (const std::string_view part :
         {"on", "partial", "order", "halo", "padding", "strides", "offset"}) {
      if (tokens_.peek().text != part) continue;
      tokens_.fail(tokens_.peek(),
                   "a layout's parts come once each, in the order on, partial, order, halo, "
                   "padding, strides, offset");
    }
  }

  Fusion fusion_;
  Tokens tokens_;
  ExpressionParser expressions_;
};

}  // namespace

Fusion Fusion::parse(std::string_view text, const std::string& source_name) {
  return Parser(text, source_name).program();
}

Fusion Fusion::read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  // Reading stops just past the limit, which the parser then reports.
  for (char block[65536]; file && std::ssize(text) <= kMaxProgramBytes;) {
    text.append(block, file.read(block, sizeof block).gcount());
  }
  MF_USER_CHECK(file || file.eof(), "cannot read {}: {}", path, std::strerror(errno));
  return parse(text, path);
}

Layout on(const Mesh& mesh, std::string_view text) {
  return Parser(text, formatted("layout \"{}\"", text)).lone_layout(mesh);
}

}  // namespace meshfuse
