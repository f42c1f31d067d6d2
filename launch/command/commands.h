#pragma once

#include <meshfuse/meshfuse.h>

#include <optional>
#include <string>
#include <vector>

namespace meshfuse::command {

/// For each GPU, in GB/s and microseconds. The defaults are an H100 with NVLink and a 400 Gb/s
/// adapter.
struct Links {
  double memory = 3000, host = 300, network = 40;
  double launch = 3, host_latency = 10, network_latency = 20;
};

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
  bool cuda = false, dot = false;
  std::vector<std::string> drawn;
  bool captured = false;

  std::vector<Shape> shapes;
  std::vector<DType> types;
  std::vector<Grid> grids;
  std::vector<std::string> transports;
  /// "strong", "weak" or nothing.
  std::string scaling, csv;
  bool autotune = false, model = false;
  Links links;
};

void run(const Options& options);
void explain(const Options& options);
void bench(const Options& options);
void transpose(const Options& options);
void model_transposes(const Options& options);
/// False if a transport has failed its test.
bool doctor(const Options& options);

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
  /// With the prepared inputs, and outputs of its own.
  Plan bound;
};
/// Times a program that runs on so many of the ranks. `rate` is from copy_rate. Collective.
Measurement measure(const World& world, const Prepared& prepared, double rate, bool captured,
                    int ranks);

/// The sum of every rank's number. Collective.
int64_t total(const World& world, int64_t own);

}  // namespace meshfuse::command
