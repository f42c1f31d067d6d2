#include "schedule/pieces.h"

#include <algorithm>
#include <utility>

#include "schedule/geometry.h"

namespace meshfuse {
namespace {

// With fewer, one body for all pieces is as fast, and serves any number of ranks.
constexpr int64_t kFewestPointsForShapes = int64_t{1} << 22;

// Values as a line in `piece`, with up to so many jumps, as uneven shares make them.
std::optional<Expr> line_through(const std::vector<int64_t>& values, Expr piece, int jumps) {
  std::vector<int64_t> steps(values.size());
  std::adjacent_difference(values.begin(), values.end(), steps.begin());
  const int64_t usual = *std::ranges::max_element(
      steps.begin() + 1, steps.end(), {},
      [&](int64_t step) { return std::count(steps.begin() + 1, steps.end(), step); });
  const int64_t count = std::ssize(values);
  Expr line = piece * Int(usual, /*is_run_time=*/true) + Int(values[0], /*is_run_time=*/true);
  for (int64_t k = 1; k < count; ++k) {
    if (steps[k] == usual) continue;
    if (jumps-- == 0) return std::nullopt;
    line = line + (piece + (count - k)) / count * Int(steps[k] - usual, /*is_run_time=*/true);
  }
  return line;
}

// The pieces by where they start in a buffer of this rank's, if they cut its lines and are no more
// than `most_bytes` apart.
std::optional<std::vector<int>> order_if_close(const Body& body, int64_t most_bytes) {
  for (const Access& access : body.accesses) {
    if (access.is_in_window || access.buffers.size() > 1) continue;
    std::vector<int> order = sequence(body.table.pieces());
    std::vector<int64_t> starts;
    for (const int piece : order) starts.push_back(body.table.at(piece)(access.address));
    std::ranges::sort(order, {}, [&](int piece) { return starts[piece]; });
    const int64_t apart = (starts[order[1]] - starts[order[0]]) * size_of(access.type);
    if (apart <= most_bytes && apart % kCacheLineBytes != 0) return order;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Task> cut_by_piece_shape(const Task& task, const Body& body) {
  std::map<std::vector<int64_t>, std::vector<size_t>> by_shape;
  int64_t points = 0;
  for (size_t piece = 0; piece < body.table.pieces(); ++piece) {
    const Evaluation at = body.table.at(piece);
    std::vector<int64_t> shape;
    for (const Body::Axis& axis : body.axes) shape.push_back(at(axis.extent));
    by_shape[shape].push_back(piece);
    points += product(shape);
  }
  if (by_shape.size() == 1 || points < kFewestPointsForShapes) return {};
  std::vector<Task> parts;
  Task rest = task;
  for (const auto& [shape, pieces] : by_shape) {
    const bool is_alone = 8 * product(shape) * std::ssize(pieces) >= points;
    std::vector<size_t>& own = (is_alone ? parts.emplace_back(task) : rest).pieces;
    own.append_range(pieces);
  }
  // Parts run one after another, so they must not fill each other's cache lines.
  if (parts.size() > 1 && order_if_close(body, kCacheLineBytes)) return {};
  if (!rest.pieces.empty()) parts.push_back(rest);
  return parts;
}

std::vector<Task> cut_after_whole_cycles(const Task& task, const Body& body) {
  for (const auto& [axis, start] : body.last_rounds) {
    const Span& all = task.window[axis];
    if (all.count > 1 || Geometry(body).points() < kFewestPointsForShapes) continue;
    std::vector<Task> parts = {task, task};
    parts[0].window[axis] = interval(all.start, start - all.start);
    parts[1].window[axis] = interval(start, all.end() - start);
    return parts;
  }
  return {};
}

bool fold_close_pieces(Body& body) {
  const auto count = static_cast<int64_t>(body.table.pieces());
  const auto has_one_extent = [](const Body::Axis& axis) { return axis.extent.is_constant(); };
  const auto has_one_buffer = [](const Access& access) { return access.buffers.size() == 1; };
  if (count == 1 || body.resizes || body.scatters ||
      !std::ranges::all_of(body.axes, has_one_extent) ||
      !std::ranges::all_of(body.accesses, has_one_buffer) ||
      Geometry(body).points() < kFewestPointsForShapes)
    return false;
  const std::optional<std::vector<int>> order = order_if_close(body, 4 * kCacheLineBytes);
  if (!order) return false;
  const Expr piece = body.pool->variable("piece", {0, count - 1});
  Substitution along_axis;
  for (const auto& [values, column] : body.table.columns()) {
    const bool is_even =
        std::ranges::any_of(body.accesses, [&, own = column](const Access& access) {
          return (access.is_in_window ? access.selector : access.address).depends_on(own);
        });
    const std::optional<Expr> line = line_through(picked(values, *order), piece, is_even ? 0 : 2);
    if (!line) return false;
    along_axis.set(column, *line);
  }
  body.substitute(along_axis);
  for (Access& access : body.accesses) {
    // Vectors may now run from piece to piece, unless each is another peer's.
    if (!access.selector.is_constant()) {
      const Expr peer = along_axis(std::exchange(access.selector, body.pool->constant(0)));
      access.address = access.address + peer * kPeerStride;
      access.lowest = along_axis(access.lowest) + peer * kPeerStride;
      access.highest = along_axis(access.highest) + peer * kPeerStride;
    } else {
      access.lowest = body.pool->constant({access.lowest.range().low, /*is_run_time=*/true});
      access.highest = body.pool->constant({access.highest.range().high, /*is_run_time=*/true});
    }
  }
  body.axes.push_back({piece, body.pool->constant({count, /*is_run_time=*/true}), kNoAxis});
  body.table = PieceTable(*body.pool, 1);
  return true;
}

}  // namespace meshfuse
