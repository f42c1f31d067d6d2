// The cluster benchmark, measured.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <format>

#include "plain.h"
#include "report.h"

namespace meshfuse::command {
namespace {

// An element's bits follow from its global position, so a rank needs no other to check its share.
std::array<uint64_t, 2> element_at(int64_t position, DType type) {
  uint64_t bits = (position + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ULL;
  bits ^= bits >> 32;
  return {type == DType::Bool ? bits & 1 : bits, ~bits};
}

void verify(const Case& test, const Plan& plan, const Tensor& input) {
  const int64_t size = size_of(test.type);
  input.write([&](int64_t position, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(elements + i * size, element_at(position + i, test.type).data(), size);
  });
  const Tensor output = plan.run().at("b");
  input.world().agree([&] {
    std::atomic<int64_t> wrong = -1;
    output.read([&](int64_t position, int64_t count, std::byte* elements) {
      for (int64_t at = position; at < position + count; ++at) {
        const int64_t source =
            test.shape.size() == 2 ? at % test.shape[0] * test.shape[1] + at / test.shape[0] : at;
        if (std::memcmp(elements + (at - position) * size, element_at(source, test.type).data(),
                        size) != 0)
          wrong = at;
      }
    });
    if (wrong >= 0)
      throw Error(std::format("{} of {}: element {} of the result is wrong", test.name,
                              crossed(test.shape), wrong.load()));
  });
}

class Sweep {
 public:
  Sweep(const World& world, const Options& options)
      : world_(world),
        options_(options),
        problems_(problems_for(options, world.size(), world.device() == "host")) {
    size_t total = 0;
    for (const Problem& problem : problems_)
      total += cases_for(problem, problem.grids[0]).size() *
               (options.autotune
                    ? 1
                    : problem.grids.size() * std::max<size_t>(options.transports.size(), 1));
    const std::string hardware =
        std::format("{}, on {} host(s)", world.description(), world.host_count());
    world.agree([&] {
      if (world.rank() == 0) report_.emplace(options, hardware, total);
    });
  }

  void run() {
    if (options_.autotune) {
      for (const Problem& problem : problems_) run_tuned(problem);
    } else {
      // A transport that is refused is refused before any time is spent.
      std::vector<World> worlds = {world_};
      for (size_t k = 1; k < options_.transports.size(); ++k)
        worlds.push_back(world_.with_transport(options_.transports[k]));
      for (const World& world : worlds) {
        for (const Problem& problem : problems_) {
          for (const Grid& grid : problem.grids) run(world, problem, grid);
        }
      }
    }
    world_.agree([&] {
      if (report_) report_->finish();
    });
  }

 private:
  void run_tuned(const Problem& problem) {
    const auto work = [&](const Grid& grid) {
      if (report_)
        report_->announce(std::format("trying {} on {}", crossed(problem.shape), crossed(grid)));
      std::vector<Fusion> fusions;
      for (const Case& test : cases_for(problem, grid)) fusions.push_back(test.fusion);
      return fusions;
    };
    const std::vector<Trial> trials = autotune(world_, work, {problem.grids, options_.transports});
    for (const Trial& trial : trials) {
      if (report_) report_->add_trial(problem, trial, &trial == trials.data());
    }
    run(world_.with_transport(trials[0].transport), problem, trials[0].grid);
  }

  void run(const World& world, const Problem& problem, const Grid& grid) {
    for (const Case& test : cases_for(problem, grid)) {
      if (report_)
        report_->announce(std::format("{} {} {} on {} by {}", test.name, name_of(test.type),
                                      crossed(test.shape), crossed(grid), world.transport()));
      Json row = measured(world, test);
      world.barrier();
      row["plain"] = plain_.name();
      row["plain_microseconds"] =
          test.grid[test.axis] > 1 ? Json(plain_.microseconds_for(test)) : Json();
      if (report_) report_->add(std::move(row));
    }
  }

  Json measured(const World& world, const Case& test) const {
    const Plan plan = Program(test.fusion, world).prepare();
    const Prepared prepared = {test.fusion, plan, testing::seeded_inputs(world, plan)};
    const Measurement result = measure(world, prepared, rate_, options_.captured, test.ranks());
    const Stages stages = time_stages(world, [&] { result.bound.run(); });
    verify(test, result.bound, prepared.inputs.at("a"));
    Json row = row_for(test, world.transport(), result.timing.median, plan.explain().wire_bytes);
    row.update({{"least_microseconds", result.timing.least},
                {"most_microseconds", result.timing.most},
                {"before_microseconds", stages.before},
                {"exchange_microseconds", stages.exchange},
                {"after_microseconds", stages.after},
                {"floor_microseconds", result.floor_microseconds},
                {"share_of_floor", result.floor_microseconds / result.timing.median},
                {"verified", true}});
    return row;
  }

  World world_;
  const Options& options_;
  std::vector<Problem> problems_;
  double rate_ = copy_rate(world_);
  PlainExchange plain_{world_};
  // Only rank 0 has one.
  std::optional<Report> report_;
};

}  // namespace

void transpose(const Options& options) {
  WorldOptions first = options.world;
  if (!options.transports.empty()) first.transport = options.transports[0];
  launch(first, [&](const World& world) { Sweep(world, options).run(); });
}

}  // namespace meshfuse::command
