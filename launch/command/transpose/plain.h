#pragma once

#include "cases.h"

namespace meshfuse::command {

/// An all-to-all of equal blocks with no kernel around it: NCCL's if the ranks can use that, or
/// else MPI's, or else copies between threads.
class PlainExchange {
 public:
  explicit PlainExchange(World world);

  std::string name() const;
  /// Among the same ranks as the transpose, with as many bytes. Collective.
  double microseconds_for(const Case& test) const;

 private:
  World world_;
  bool is_mpi_ = false;
};

}  // namespace meshfuse::command
