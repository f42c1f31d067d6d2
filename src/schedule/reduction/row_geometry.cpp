#include "schedule/reduction/row_geometry.h"

#include <algorithm>

#include "access/dependence.h"
#include "schedule/geometry.h"
#include "schedule/pointwise.h"

namespace meshfuse {
namespace {

// In a run of fewer vectors, a ragged end costs more than narrow accesses do. It costs stores more
// than loads, and most where what all rows share, such as a weight, must be realigned to each.
constexpr int64_t kFewestRaggedLoads = 8;
constexpr int64_t kFewestRaggedStores = 24;
constexpr int64_t kFewestRaggedWithWeights = 48;
// Longer rows that lie side by side are kept in shared memory, if their loads allow it.
constexpr int64_t kLongestSideBySide = 512;

// The access that moves the most, and of equals the last, which is a store if any is.
int main_access(const Body& body) {
  int main = 0;
  int64_t most = 0;
  for (const int access : sequence(body.accesses.size())) {
    const Access& each = body.accesses[access];
    const int64_t bytes = body.elements_reached(each) * size_of(each.type);
    if (bytes < most) continue;
    main = access;
    most = bytes;
  }
  return main;
}

// The body's axes but that of parts, outermost first.
std::vector<int> axes_in_order(const Body& body, const Task& task, const Access& main) {
  std::vector<int> order = sequence(body.axes.size());
  std::erase_if(order, [&](int axis) { return body.axes[axis].role == Role::Part; });
  const auto depth = [&](int axis) -> int64_t {
    if (const std::optional<std::vector<int>>& fixed = task.reductions.fixed_order)
      return std::find(fixed->begin(), fixed->end(), body.axes[axis].task_axis) - fixed->begin();
    const int64_t stride = std::abs(typical(body.stride(main, axis), body));
    return stride == 0 ? INT64_MIN : -stride;
  };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return depth(a) < depth(b); });
  return order;
}

// An access of the narrowest type to a tensor that is dense in the given order.
Access as_if_dense(const Body& body, const std::vector<int>& order) {
  Access dense = *std::min_element(
      body.accesses.begin(), body.accesses.end(),
      [](const Access& a, const Access& b) { return size_of(a.type) < size_of(b.type); });
  dense.address = body.pool->constant(0);
  for (const int axis : order)
    dense.address = dense.address * body.axes[axis].extent + body.axes[axis].variable;
  return dense;
}

// A thread that keeps totals of columns must meet the same ones in all its rows.
bool can_align(const Body& body, const Access& main, int innermost, const std::vector<int>& order) {
  if (!body.stride(main, innermost).is(1) || !main.address.atoms(AtomKind::Lookup).empty())
    return false;
  const Role inner = body.axes[innermost].role;
  if (inner == Role::Along && !body.reduces(Role::Across)) return true;
  // The address must step evenly from row to row.
  std::optional<Expr> next;
  Expr step = body.pool->constant(0);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (body.axes[*axis].role == inner) continue;
    const Expr stride = body.stride(main, *axis);
    if (!stride.is_constant() || (next && !(stride - *next).is(0))) return false;
    if (!next) step = stride;
    next = stride * body.axes[*axis].extent;
  }
  return (step * body.parts()).known_divisor() * size_of(main.type) % kVectorBytes == 0;
}

}  // namespace

RowGeometry::RowGeometry(const Body& reducing, const Task& task)
    : body(reducing), domain(reducing) {
  const bool is_fixed = task.reductions.fixed_order.has_value();
  const bool has_columns = body.reduces(Role::Across);
  Access main = body.accesses[main_access(body)];
  const std::vector<int> order = axes_in_order(body, task, main);
  if (is_fixed) main = as_if_dense(body, order);
  const std::vector<Dependence> dependences = dependences_of(body);
  while (!work_along_rows(body, dependences, passes).empty()) ++passes;
  if (!order.empty() && !has_columns) inner = body.axes[order.back()].role;

  // The run is the innermost axes, as far as they follow each other in memory.
  ByRole<std::vector<AxisId>> outer;
  for (const int axis : order) outer[body.axes[axis].role].push_back(axis);
  std::vector<AxisId> run;
  for (auto axis = order.rbegin(); axis != order.rend() && body.axes[*axis].role == inner; ++axis) {
    if (!run.empty() &&
        !(body.stride(main, *axis) - body.stride(main, run[0]) * body.axes[run[0]].extent).is(0))
      break;
    run.insert(run.begin(), *axis);
    outer[inner].pop_back();
  }

  const auto spans = [&](const Dependence& each) {
    return std::all_of(order.begin(), order.end(),
                       [&](int axis) { return each.varies(body.axes[axis].role); });
  };
  int64_t fewest_ragged = kFewestRaggedLoads;
  for (const int id : sequence(body.operations.size())) {
    const Operation& operation = body.operations[id];
    if (operation.kind == Operation::Kind::Reduce) total_bytes += size_of(operation.type);
    if (!operation.is_access() || run.empty()) continue;
    const Access& access = body.accesses[operation.which];
    if (is_fixed ? dependences[id].varies(inner)
                 : std::abs(typical(body.stride(access, run.back()), body)) == 1)
      narrowest_bytes = std::min(narrowest_bytes, size_of(access.type));
    if (!spans(dependences[id])) {
      if (!access.is_store && inner == Role::Along && dependences[id].along)
        fewest_ragged = kFewestRaggedWithWeights;
      continue;
    }
    if (access.is_store) fewest_ragged = std::max(fewest_ragged, kFewestRaggedStores);
    if (!access.is_store && operation.lookups.empty() && access.conditions.empty()) {
      keepable.push_back(operation.which);
      kept_bytes += size_of(access.type);
    }
  }
  lanes = kVectorBytes / narrowest_bytes;

  AxisId along_run = domain.merge(run, inner);
  const Expr length = domain.extent(along_run);
  if (length.range().high < fewest_ragged * lanes) {
    lanes = std::gcd(lanes, length.known_divisor());
  }
  // Narrow accesses only fill sectors if neighbouring threads take neighbouring elements.
  int64_t aligned = lanes;
  for (const int axis : order) {
    if (!is_fixed && std::ranges::find(run, axis) == run.end())
      aligned = std::gcd(aligned, body.stride(main, axis).known_divisor());
  }
  const bool are_words = aligned * narrowest_bytes >= 4;
  const bool may_align = lanes * narrowest_bytes == kVectorBytes && lanes > 1 &&
                         length.range().high >= kFewestRaggedLoads * lanes &&
                         (!is_fixed || task.reductions.needs_whole_tensors) &&
                         (inner == Role::Along || (passes == 1 && narrowest_bytes < 4)) &&
                         can_align(body, main, run.back(), order);
  if (inner == Role::Across && !may_align && (passes > 1 || are_words)) lanes = aligned;
  if (inner == Role::Across && passes > 1) {
    int64_t row = 1;
    for (const int axis : outer.along) row *= domain.extent(axis).range().high;
    row = ceil_div(row, body.parts().constant().value);
    is_held_side_by_side = row <= (keepable.empty() ? 4 : 1) * kLongestSideBySide;
    // Each lane's totals are combined by themselves, so a thread takes words and many of them.
    const int64_t most = std::max<int64_t>(
        {1, 4 / narrowest_bytes,
         static_cast<int64_t>(std::bit_floor<uint64_t>(kElementsInThread / row))});
    if (is_held_side_by_side) lanes = std::min(lanes, most);
  }
  // Realigning a weight to each row costs more than reading it in pairs, or by element.
  const bool has_short_weights = fewest_ragged == kFewestRaggedWithWeights && narrowest_bytes == 2;
  if (has_short_weights && are_words) lanes = aligned;
  if (may_align && lanes * narrowest_bytes == kVectorBytes) {
    const int64_t size = size_of(main.type);
    is_aligned_by_row =
        LoopDomain(domain).align(along_run, main.address, kVectorBytes / size) != along_run;
    const int64_t unit = has_columns || inner == Role::Across
                             ? kVectorBytes
                             : row_alignment(length.range().high * size);
    if (is_aligned_by_row) along_run = domain.align(along_run, main.address, unit / size);
    if (is_aligned_by_row && has_short_weights) lanes /= 2;
  }
  is_ragged = !is_fixed && length.known_divisor() % lanes != 0;
  const LoopDomain::Parts vectors = domain.split(along_run, lanes);
  const int64_t count = domain.extent(vectors.outer).range().high;
  if (is_held_side_by_side && !outer.across.empty() && count < kWarpSize / 2 &&
      body.table.pieces() == 1)
    run_threads = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  outer[inner].push_back(run_threads < kMostThreads ? domain.split(vectors.outer, run_threads).inner
                                                    : vectors.outer);
  lane = vectors.inner;
  for (const Role role : {Role::Across, Role::Along}) {
    axes[role] = domain.merge(outer[role], role);
    extents[role] = domain.extent(axes[role]).range().high;
  }
  // Pieces differ between ranks.
  if (body.table.pieces() > 1) {
    extents.across = 1;
    for (size_t axis = 0; axis < task.extents.size(); ++axis) {
      if (task.reductions.roles[axis] == Role::Across) extents.across *= task.extents[axis].value;
    }
    if (inner == Role::Across) extents.across = ceil_div(extents.across, lanes);
  }
}

}  // namespace meshfuse
