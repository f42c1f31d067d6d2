// A layout as a table of who holds what.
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
  // In rising order.
  std::vector<int> holders;
};

// The first bands of one dimension.
std::vector<Band> bands_of(const std::map<int, LocalBox>& boxes, size_t dim, int64_t extent) {
  std::map<std::pair<int64_t, int64_t>, std::vector<int>> runs;
  for (const auto& [rank, box] : boxes) {
    for (const SpanPair& pair : box.indices[dim]) {
      const Span& span = pair.to;
      for (int64_t k = 0; k < std::min<int64_t>(span.count, kMostBands) && span.length > 0; ++k)
        runs[{span.start + k * span.step, span.start + k * span.step + span.length}].push_back(
            rank);
    }
  }
  std::vector<Band> bands;
  for (auto& [run, holders] : runs) bands.push_back({run.first, run.second, std::move(holders)});
  bands.resize(std::min(bands.size(), kMostBands));
  if (bands.empty()) bands.push_back({0, extent, {}});
  return bands;
}

std::vector<int> common_holders(const Band& a, const Band& b) {
  std::vector<int> holders;
  std::ranges::set_intersection(a.holders, b.holders, std::back_inserter(holders));
  return holders;
}

std::string cell_for(const Band& row, const Band& column) {
  std::vector<int> holders = common_holders(row, column);
  const size_t count = holders.size();
  holders.resize(std::min(count, kMostHolders));
  return join(holders, ",") +
         (count > holders.size() ? formatted(",+{}", count - holders.size()) : "");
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
      line += formatted("{:>{}} {} ", row[k], widths[k], text.empty() ? ' ' : '|');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n" + rule + "+\n";
  }
  return text;
}

}  // namespace

std::string draw(const Layout& layout, const Shape& shape) {
  MF_USER_CHECK(layout.mesh, "draw: the layout needs a mesh");
  checked_layout(layout, shape.size());
  const std::vector<Size>& listed = layout.mesh->listed_ranks();
  Band all = {0, 1, sequence(layout.mesh->size())};
  for (size_t k = 0; k < listed.size(); ++k) all.holders[k] = static_cast<int>(listed[k].value());
  std::ranges::sort(all.holders);
  std::map<int, LocalBox> boxes;
  for (const int rank : all.holders) boxes.emplace(rank, local_box(layout, shape, rank));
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
        rows.emplace_back(formatted("{}{}{}:{}", label, dim == 0 ? "" : ", ", band.start, band.end),
                          Band{0, 1, common_holders(row, band)});
      }
    }
    is_cut = is_cut || rows.size() > kMostRows;
    rows.resize(std::min(rows.size(), kMostRows));
  }
  std::vector<std::vector<std::string>> table = {{""}};
  for (const Band& column : columns)
    table[0].push_back(shape.empty() ? "" : formatted("{}:{}", column.start, column.end));
  for (const auto& [label, row] : rows) {
    table.push_back({label});
    for (const Band& column : columns) table.back().push_back(cell_for(row, column));
  }
  return framed(table) + (is_cut ? "Only the first parts are shown.\n" : "") +
         (partial_axes(layout).empty()
              ? ""
              : formatted("Ranks along {} hold addends.\n", join(layout.partial)));
}

}  // namespace meshfuse
