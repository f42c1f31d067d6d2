#pragma once

#include <chrono>
#include <fstream>

#include "cases.h"

namespace meshfuse::command {

/// Writes results as they come: as a table or JSON, and as CSV.
class Report {
 public:
  /// `hardware` labels the figures, and `total` counts the rows to come.
  Report(const Options& options, std::string hardware, size_t total);

  /// Says what is next on standard error, once the sweep has been going for a while.
  void announce(const std::string& work) const;
  void add(Json row);
  void add_trial(const Problem& problem, const Trial& trial, bool is_best);
  void finish();

 private:
  const Options& options_;
  std::string hardware_;
  size_t total_;
  Json rows_ = Json::array(), trials_ = Json::array();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace meshfuse::command
