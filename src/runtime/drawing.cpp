// Layouts and plans as pictures.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/layout.h"
#include "meshfuse/explain.h"

namespace meshfuse {
namespace {

constexpr size_t kMostBands = 12, kMostRows = 48, kMostHolders = 4;

// A run of indices within which no owner changes.
struct Band {
  int64_t start, end;
  std::set<int> holders;
};

// The first bands of one dimension.
std::vector<Band> bands_of(const std::map<int, LocalBox>& boxes, size_t dim, int64_t extent) {
  std::map<std::pair<int64_t, int64_t>, std::set<int>> runs;
  for (const auto& [rank, box] : boxes) {
    for (const SpanPair& pair : box.indices[dim]) {
      const Span& span = pair.to;
      for (int64_t k = 0; k < std::min<int64_t>(span.count, kMostBands) && span.length > 0; ++k)
        runs[{span.start + k * span.step, span.start + k * span.step + span.length}].insert(rank);
    }
  }
  std::vector<Band> bands;
  for (auto& [run, holders] : runs) bands.push_back({run.first, run.second, std::move(holders)});
  bands.resize(std::min(bands.size(), kMostBands));
  if (bands.empty()) bands.push_back({0, extent, {}});
  return bands;
}

std::string cell_for(const Band& row, const Band& column) {
  std::vector<int> holders;
  std::ranges::set_intersection(row.holders, column.holders, std::back_inserter(holders));
  const size_t count = holders.size();
  holders.resize(std::min(count, kMostHolders));
  return join(holders, ",") +
         (count > holders.size() ? fmt::format(",+{}", count - holders.size()) : "");
}

std::string framed(const std::vector<std::vector<std::string>>& table) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t k = 0; k < row.size(); ++k) widths[k] = std::max(widths[k], row[k].size());
  }
  std::string rule(widths[0] + 1, ' ');
  for (size_t k = 1; k < widths.size(); ++k) rule += "+" + std::string(widths[k] + 2, '-');
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t k = 0; k < row.size(); ++k)
      line += fmt::format("{:>{}} {} ", row[k], widths[k], text.empty() ? ' ' : '|');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n" + rule + "+\n";
  }
  return text;
}

std::string dot_string(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '\n' ? "\\n" : std::string(1, letter);
  }
  return result + "\"";
}

}  // namespace

std::string draw(const Layout& layout, const Shape& shape) {
  MF_USER_CHECK(layout.mesh, "draw: the layout needs a mesh");
  checked_layout(layout, shape.size());
  std::vector<int> extents;
  for (const int axis : sequence(layout.mesh->axes().size()))
    extents.push_back(layout.mesh->axis_size(axis));
  std::map<int, LocalBox> boxes;
  Band all = {0, 1, {}};
  for (const int position : sequence(layout.mesh->size())) {
    const int rank = layout.mesh->rank_at(unravel(position, extents));
    boxes.emplace(rank, local_box(layout, shape, rank));
    all.holders.insert(rank);
  }
  // The last dimension runs across, and the others down.
  std::vector<std::pair<std::string, Band>> rows = {{"", all}};
  std::vector<Band> columns = {all};
  bool is_cut = false;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    columns = bands_of(boxes, dim, shape[dim]);
    is_cut = is_cut || columns.back().end < shape[dim];
    if (dim + 1 == shape.size()) break;
    for (const auto& [label, row] : std::exchange(rows, {})) {
      for (const Band& band : columns) {
        Band& both = rows.emplace_back(fmt::format("{}{}{}:{}", label, dim == 0 ? "" : ", ",
                                                   band.start, band.end),
                                       Band())
                         .second;
        std::ranges::set_intersection(row.holders, band.holders,
                                      std::inserter(both.holders, both.holders.end()));
      }
    }
    is_cut = is_cut || rows.size() > kMostRows;
    rows.resize(std::min(rows.size(), kMostRows));
  }
  std::vector<std::vector<std::string>> table = {{""}};
  for (const Band& column : columns)
    table[0].push_back(shape.empty() ? "" : fmt::format("{}:{}", column.start, column.end));
  for (const auto& [label, row] : rows) {
    table.push_back({label});
    for (const Band& column : columns) table.back().push_back(cell_for(row, column));
  }
  return framed(table) + (is_cut ? "Only the first parts are shown.\n" : "") +
         (partial_axes(layout).empty()
              ? ""
              : fmt::format("Ranks along {} hold addends.\n", join(layout.partial)));
}

std::string Explanation::to_dot() const {
  std::string text = fmt::format("digraph plan {{\n  label={};\n",
                                 dot_string(fmt::format("Rank {} of {}", rank, ranks)));
  // A step may write a name that an earlier one wrote.
  std::map<std::string, std::string> latest;
  int count = 0;
  const auto add_value = [&](const std::string& name) {
    const auto value = values.find(name);
    const std::string about =
        value == values.end()
            ? ""
            : fmt::format("\n{}{}", name_of(value->second.type), bracketed(value->second.shape));
    text += fmt::format("  value{} [label={}];\n", ++count, dot_string(name + about));
    return latest[name] = fmt::format("value{}", count);
  };
  for (const size_t number : sequence(steps.size())) {
    const Step& step = steps[number];
    const bool exchanges = step.kind == "collective";
    const std::string about = exchanges ? fmt::format("\nsends {} bytes, receives {}",
                                                      step.bytes_sent, step.bytes_received)
                                        : "";
    text +=
        fmt::format("  step{} [shape=box, style=filled, fillcolor={}, label={}, tooltip={}];\n",
                    number + 1, exchanges ? "orange" : "lightblue",
                    dot_string(fmt::format("{}. {} {}{}", number + 1, step.name, step.kind, about)),
                    dot_string(step.reason));
    for (const std::string& name : step.reads) {
      const std::string from = latest.contains(name) ? latest[name] : add_value(name);
      text += fmt::format("  {} -> step{};\n", from, number + 1);
    }
    for (const std::string& name : step.writes) {
      const std::string to = add_value(name);
      text += fmt::format("  step{} -> {};\n", number + 1, to);
    }
  }
  return text + "}\n";
}

}  // namespace meshfuse
