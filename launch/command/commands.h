#pragma once

#include <meshfuse/meshfuse.h>

#include <optional>
#include <string>
#include <vector>

namespace meshfuse::command {

/// What the command line said.
struct Options {
  WorldOptions world;
  /// Sizes and scalars.
  Scalars settings;
  bool json = false;

  std::string program;
  std::string input, output;
  bool check = false;
  int rank = 0;
  int ranks_per_host = ExplainOptions().ranks_per_host;
  bool cuda = false;
  bool captured = false;

  std::vector<Shape> shapes;
  std::vector<DType> types;
  std::vector<Shape> meshes;
  std::vector<std::string> transports;
};

void run(const Options& options);
void explain(const Options& options);
void bench(const Options& options);
void transpose(const Options& options);

/// A program read and prepared on every rank, with its inputs from the file or seeded.
struct Prepared {
  Fusion fusion;
  Plan plan;
  Tensors inputs;
  Scalars scalars{};
};
Prepared prepare(const World& world, const Options& options);

struct Measurement {
  Timing timing;
  /// What is needed of the inputs, and the outputs, over all ranks.
  int64_t bytes;
  double floor_microseconds;
  /// False if the tensors are too small to be kept out of the cache by rotating copies of them.
  bool cold;
};
/// Verifies a program and then times it. `rate` is from copy_rate. Collective.
Measurement measure(const World& world, const Prepared& prepared, double rate, bool captured);

/// The sum of every rank's number. Collective.
int64_t total(const World& world, int64_t own);

}  // namespace meshfuse::command
