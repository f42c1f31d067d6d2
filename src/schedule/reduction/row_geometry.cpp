#include "schedule/reduction/row_geometry.h"

#include <algorithm>
#include <bit>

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
// With more, the ragged ends of rows that lie side by side cost little.
constexpr int64_t kMostVectorsAbreast = 64;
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
  std::vector<int> order = filtered(sequence(body.axes.size()),
                                    [&](int axis) { return body.axes[axis].role != Role::Part; });
  const auto depth = [&](int axis) -> int64_t {
    if (const std::optional<std::vector<int>>& fixed = task.reductions.fixed_order)
      return position_of(*fixed, body.axes[axis].task_axis);
    const int64_t stride = std::abs(typical(body.stride(main, axis), body));
    return stride == 0 ? INT64_MIN : -stride;
  };
  std::ranges::stable_sort(order, {}, depth);
  return order;
}

// An access of the narrowest type to a tensor that is dense in the given order.
Access as_if_dense(const Body& body, const std::vector<int>& order) {
  Access dense =
      std::ranges::min(body.accesses, {}, [](const Access& a) { return size_of(a.type); });
  dense.address = body.pool->constant(0);
  for (const int axis : order)
    dense.address = dense.address * body.axes[axis].extent + body.axes[axis].variable;
  return dense;
}

class RowSurvey {
 public:
  RowSurvey(const Task& task, RowGeometry& rows)
      : rows_(rows),
        body_(rows.body),
        task_(task),
        is_fixed_(task.reductions.fixed_order.has_value()),
        has_columns_(body_.reduces(Role::Across)),
        dependences_(dependences_of(body_)),
        main_(body_.accesses[main_access(body_)]),
        order_(axes_in_order(body_, task, main_)) {
    if (is_fixed_) main_ = as_if_dense(body_, order_);
  }

  void fill_in() {
    while (!work_along_rows(body_, dependences_, rows_.passes).empty()) ++rows_.passes;
    if (!order_.empty() && !has_columns_) rows_.inner = body_.axes[order_.back()].role;
    find_run();
    survey_accesses();
    rows_.lanes = kVectorBytes / rows_.narrowest_bytes;
    const bool is_alignable = can_align();
    if (is_alignable && is_side_by_side()) put_parts_abreast();
    const Expr length = rows_.domain.extent(run_axis_);
    choose_lanes(length, is_alignable);
    rows_.is_ragged = !is_fixed_ && length.known_divisor() % rows_.lanes != 0;
    cut_into_vectors();
  }

 private:
  bool is_side_by_side() const { return rows_.inner == Role::Across; }
  bool fills_vectors() const { return rows_.lanes * rows_.narrowest_bytes == kVectorBytes; }
  Expr stride(int axis) const { return body_.stride(main_, axis); }
  bool follows(int outer, int inner) const {
    return (stride(outer) - stride(inner) * body_.axes[inner].extent).is(0);
  }

  // The run is the innermost axes, as far as they follow each other in memory.
  void find_run() {
    for (const int axis : order_) outer_[body_.axes[axis].role].push_back(axis);
    for (const auto& axis : std::views::reverse(order_)) {
      if (body_.axes[axis].role != rows_.inner || (!run_.empty() && !follows(axis, run_[0]))) break;
      run_.insert(run_.begin(), axis);
      outer_[rows_.inner].pop_back();
    }
    run_axis_ = rows_.domain.merge(run_, rows_.inner);
  }

  // Each source of a cat or roll is kept for the whole row. For narrow types, choosing between them
  // in shared memory is then slower than reading them again.
  bool is_one_of_several(const Access& load) const {
    const auto may_not_come = [](const Access& access) { return !access.conditions.empty(); };
    return body_.resizes && may_not_come(load) &&
           std::ranges::count_if(body_.accesses, may_not_come) > 1;
  }

  void survey_accesses() {
    const auto spans = [&](int id) {
      return std::ranges::all_of(
          order_, [&](int axis) { return dependences_[id].varies(body_.axes[axis].role); });
    };
    for (const int id : sequence(body_.operations.size())) {
      const Operation& operation = body_.operations[id];
      const Dependence& own = dependences_[id];
      if (operation.kind == Operation::Kind::Reduce) rows_.total_bytes += size_of(operation.type);
      if (!operation.is_access() || run_.empty()) continue;
      const Access& access = body_.accesses[operation.which];
      if (is_fixed_ ? own.varies(rows_.inner)
                    : std::abs(typical(body_.stride(access, run_.back()), body_)) == 1)
        rows_.narrowest_bytes = std::min(rows_.narrowest_bytes, size_of(access.type));
      if (!spans(id)) {
        if (!access.is_store && !is_side_by_side() && own.along)
          fewest_ragged_ = kFewestRaggedWithWeights;
      } else if (access.is_store) {
        fewest_ragged_ = std::max(fewest_ragged_, kFewestRaggedStores);
      } else if (own.level == 0 && std::ranges::none_of(operation.lookups, spans) &&
                 (size_of(access.type) >= 4 || !is_one_of_several(access))) {
        rows_.keepable.push_back(operation.which);
        rows_.kept_bytes += size_of(access.type);
      }
    }
  }

  // Whether each run can start early, on a whole vector.
  bool can_align() const {
    if (run_.empty() || rows_.lanes == 1 || (is_fixed_ && !task_.reductions.needs_whole_tensors) ||
        (is_side_by_side() && (rows_.passes > 1 || rows_.narrowest_bytes >= 4)) ||
        !stride(run_.back()).is(1) || !main_.address.atoms(AtomKind::Lookup).empty())
      return false;
    if (!is_side_by_side() && !has_columns_) return true;
    // A thread that keeps totals of columns must meet the same ones in all its rows.
    const std::vector<AxisId>& steps = outer_[is_side_by_side() ? Role::Along : Role::Across];
    for (size_t k = 0; k < steps.size(); ++k) {
      if (!stride(steps[k]).is_constant() || (k > 0 && !follows(steps[k - 1], steps[k])))
        return false;
    }
    return steps.empty() || (stride(steps.back()) * body_.parts()).known_divisor() *
                                    size_of(main_.type) % kVectorBytes ==
                                0;
  }

  // A few rows side by side fill no vectors, but those of all parts do.
  void put_parts_abreast() {
    LoopDomain& domain = rows_.domain;
    const Expr length = domain.extent(run_axis_);
    if (body_.parts().is(1) || body_.table.pieces() > 1 || outer_.along.empty() ||
        length.known_divisor() % 4 == 0 ||
        length.range().high >= kMostVectorsAbreast * rows_.lanes ||
        !(stride(outer_.along.back()) - length).is(0))
      return;
    const LoopDomain::Parts turns = domain.split(domain.merge(outer_.along), body_.parts());
    outer_.along = {turns.outer};
    run_axis_ = domain.merge({domain.as_parts(turns.inner), run_axis_});
    rows_.has_parts_abreast = true;
  }

  void choose_lanes(Expr length, bool is_alignable) {
    int64_t& lanes = rows_.lanes;
    const int64_t longest = length.range().high;
    if (longest < fewest_ragged_ * lanes) lanes = std::gcd(lanes, length.known_divisor());
    // Narrow accesses only fill sectors if neighbouring threads take neighbouring elements.
    int64_t aligned = lanes;
    for (const int axis : order_) {
      if (!is_fixed_ && !contains(run_, axis))
        aligned = std::gcd(aligned, stride(axis).known_divisor());
    }
    const bool are_words = aligned * rows_.narrowest_bytes >= 4;
    const bool may_align = is_alignable && fills_vectors() && longest >= kFewestRaggedLoads * lanes;
    if (is_side_by_side() && !may_align && (rows_.passes > 1 || are_words)) lanes = aligned;
    if (is_side_by_side() && rows_.passes > 1) hold_if_short(longest);
    // Realigning a weight to each row costs more than reading it in pairs, or by element.
    const bool has_short_weights =
        fewest_ragged_ == kFewestRaggedWithWeights && rows_.narrowest_bytes == 2;
    if (has_short_weights && are_words) lanes = aligned;
    if (!may_align || !fills_vectors()) return;
    const int64_t size = size_of(main_.type);
    rows_.is_aligned_by_row =
        LoopDomain(rows_.domain).align(run_axis_, main_.address, kVectorBytes / size) != run_axis_;
    if (!rows_.is_aligned_by_row) return;
    const int64_t unit =
        has_columns_ || is_side_by_side() ? kVectorBytes : row_alignment(longest * size);
    run_axis_ = rows_.domain.align(run_axis_, main_.address, unit / size);
    if (has_short_weights) lanes /= 2;
  }

  // For rows that lie side by side, so many of them in a run.
  void hold_if_short(int64_t abreast) {
    int64_t row = 1;
    for (const int axis : outer_.along) row *= rows_.domain.extent(axis).range().high;
    row = ceil_div(row, body_.parts().constant().value);
    // Parts are not written, and those of a narrow type are read faster in whole vectors.
    if (row > (rows_.keepable.empty() ? 4 : 1) * kLongestSideBySide ||
        (!body_.parts().is(1) && rows_.narrowest_bytes < 4 &&
         abreast * rows_.narrowest_bytes >= kCacheLineBytes))
      return;
    rows_.is_held_side_by_side = true;
    // Each lane's totals are combined by themselves, so a thread takes words and many of them.
    const auto rows_in_thread =
        static_cast<int64_t>(std::bit_floor<uint64_t>(kElementsInThread / row));
    rows_.lanes =
        std::min(rows_.lanes, std::max<int64_t>({1, 4 / rows_.narrowest_bytes, rows_in_thread}));
  }

  void cut_into_vectors() {
    LoopDomain& domain = rows_.domain;
    auto [vectors, lane] = domain.split(run_axis_, rows_.lanes);
    rows_.lane = lane;
    const int64_t count = domain.extent(vectors).range().high;
    if (rows_.is_held_side_by_side && !outer_.across.empty() && count < kWarpSize / 2 &&
        body_.table.pieces() == 1) {
      rows_.run_threads = power_of_two_from(count);
      vectors = domain.split(vectors, rows_.run_threads).inner;
    }
    outer_[rows_.inner].push_back(vectors);
    for (const Role role : {Role::Across, Role::Along}) {
      rows_.axes[role] = domain.merge(outer_[role], role);
      rows_.extents[role] = domain.extent(rows_.axes[role]).range().high;
    }
    if (body_.table.pieces() == 1) return;
    // Pieces differ between ranks.
    int64_t all = 1;
    for (size_t axis = 0; axis < task_.extents.size(); ++axis) {
      if (task_.reductions.roles[axis] == Role::Across) all *= task_.extents[axis].value;
    }
    rows_.extents.across = is_side_by_side() ? ceil_div(all, rows_.lanes) : all;
  }

  RowGeometry& rows_;
  const Body& body_;
  const Task& task_;
  bool is_fixed_, has_columns_;
  std::vector<Dependence> dependences_;
  Access main_;
  std::vector<int> order_;
  // The body's axes within the run and outside it, outermost first.
  std::vector<AxisId> run_;
  ByRole<std::vector<AxisId>> outer_;
  AxisId run_axis_ = 0;
  int64_t fewest_ragged_ = kFewestRaggedLoads;
};

}  // namespace

RowGeometry::RowGeometry(const Body& reducing, const Task& task)
    : body(reducing), domain(reducing) {
  RowSurvey(task, *this).fill_in();
}

}  // namespace meshfuse
