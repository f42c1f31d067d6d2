#include "schedule/kernels.h"

#include "schedule/manual.h"
#include "schedule/pieces.h"
#include "schedule/pointwise.h"
#include "schedule/reduction/reduction.h"
#include "schedule/resize.h"
#include "schedule/segments.h"
#include "schedule/transpose/transpose.h"

namespace meshfuse {
namespace {

// Each section adds a test for the blocks after it, and code to compile.
constexpr size_t kMostSections = 64;
// With fewer, testing for the source costs less than further launches.
constexpr int64_t kFewestPointsForKernels = int64_t{1} << 24;

using Bodies = std::vector<std::unique_ptr<Body>>;

// A body without rows, in the parts that are best scheduled apart.
Bodies parts_of(std::unique_ptr<Body> whole, const Task& task, const Frame& frame,
                const Stored& stored) {
  const auto built = [&](const std::vector<Task>& parts) {
    Bodies bodies;
    for (const Task& part : parts)
      bodies.push_back(std::make_unique<Body>(build_body(frame, part, stored)));
    return bodies;
  };
  Bodies parts;
  if (whole->table.pieces() > 1) {
    parts = built(cut_after_whole_cycles(task, *whole));
    if (!parts.empty() && fold_close_pieces(*parts[0])) return parts;
    parts = built(cut_by_piece_shape(task, *whole));
  } else if (const std::vector<Task> cuts = cut_at_seams(task, *whole); !cuts.empty()) {
    const Geometry geometry(*whole);
    if (geometry.points() >= kFewestPointsForKernels || !access_needing_tiles(geometry))
      parts = built(cuts);
  }
  if (parts.empty()) parts.push_back(std::move(whole));
  for (const std::unique_ptr<Body>& part : parts) fold_close_pieces(*part);
  return parts;
}

Section make_section(std::unique_ptr<Body> body, Schedule schedule) {
  verify(schedule, *body);
  return {std::move(body), std::move(schedule)};
}

std::vector<Section> share_kernel(Bodies bodies, const GpuProperties& gpu) {
  for (const std::unique_ptr<Body>& body : bodies) unroll_across_seams(*body);
  std::vector<Geometry> geometries;
  int threads = 0;
  for (const std::unique_ptr<Body>& body : bodies)
    threads = std::max(threads, pointwise_threads(geometries.emplace_back(*body), gpu));
  std::vector<Section> sections;
  for (size_t i = 0; i < bodies.size(); ++i) {
    sections.push_back(
        make_section(std::move(bodies[i]), schedule_pointwise(geometries[i], threads, gpu)));
  }
  return sections;
}

}  // namespace

std::string hand_schedule_context(const Body& body, const Graph& graph) {
  if (body.hand_schedules.empty()) return "";
  const ValueId value = body.hand_schedules[0].value;
  return graph[value].located("schedule " + graph.label(value));
}

std::vector<std::vector<Section>> schedule_kernels(const Frame& frame,
                                                   const std::vector<Task>& tasks,
                                                   const Stored& stored, const GpuProperties& gpu) {
  std::vector<std::vector<Section>> kernels;
  Bodies pointwise;
  const auto add_alone = [&](std::unique_ptr<Body> body, Schedule schedule) {
    kernels.emplace_back().push_back(make_section(std::move(body), std::move(schedule)));
  };
  for (const Task& task : tasks) {
    auto body = std::make_unique<Body>(build_body(frame, task, stored));
    MF_USER_CHECK(body->hand_schedules.empty() || (!body->sums_segments && !body->scatters),
                  "{}: its kernel {} by ids, which takes no schedule; cut() before that",
                  hand_schedule_context(*body, frame.graph()), body->scatters ? "stores" : "adds");
    if (body->sums_segments) {
      Schedule schedule = schedule_segments(*body, task);
      add_alone(std::move(body), std::move(schedule));
      continue;
    }
    if (!body->hand_schedules.empty()) {
      Schedule schedule = in_context(hand_schedule_context(*body, frame.graph()),
                                     [&] { return schedule_by_hand(*body, frame.graph()); });
      add_alone(std::move(body), std::move(schedule));
      continue;
    }
    if (body->has_rows) {
      const RowGeometry rows(*body, task);
      Schedule schedule = schedule_reduction(rows, choose_blocking(rows, gpu));
      add_alone(std::move(body), std::move(schedule));
      continue;
    }
    for (std::unique_ptr<Body>& part : parts_of(std::move(body), task, frame, stored)) {
      const Geometry geometry(*part);
      if (const std::optional<int> crossing = access_needing_tiles(geometry)) {
        add_alone(std::move(part),
                  schedule_transpose(geometry, *crossing, choose_tiling(geometry, *crossing, gpu)));
      } else {
        pointwise.push_back(std::move(part));
      }
    }
  }
  for (auto first = pointwise.begin(); first != pointwise.end();) {
    const auto last = first + std::min<int64_t>(kMostSections, pointwise.end() - first);
    kernels.push_back(
        share_kernel({std::make_move_iterator(first), std::make_move_iterator(last)}, gpu));
    first = last;
  }
  return kernels;
}

}  // namespace meshfuse
