#pragma once

#include "access/addresses.h"

namespace meshfuse {

/// Turns a trace into scalar operations, with every conversion spelled out.
class OperationBuilder {
 public:
  OperationBuilder(const Frame& frame, const Trace& trace, const Stored& stored,
                   const Reductions& reductions)
      : frame_(frame), trace_(trace), stored_(stored), reductions_(reductions) {}

  /// The operation that gives a value at one of its uses.
  int build(const Use::Source& source);
  void store(const Use::Source& source, const Storage& storage);

  std::vector<Operation> operations;
  /// One for each access.
  std::vector<Reference> references;

 private:
  const Use& use_of(const Use::Source& source) const {
    return trace_.uses().at(source.value)[source.use];
  }
  int access(const Reference& reference, std::vector<int> operands);
  int compute(const Use::Source& source);
  int load(const Node& node, Reference reference);
  int elementwise(const Node& node, std::vector<int> operands);
  int reduction(ValueId value, const Use& use, std::vector<int> terms);
  int scalar(ValueId value);
  int resize(const Node& node, const Use& use);
  int check_id(const Use::Source& lookup);
  int convert(int id, DType type);
  int constant(DType type, const Number& number = {});
  int holds(const Conditions& all);
  int apply(const ScalarOp& op, const std::vector<int>& operands);
  int add(Operation operation, const std::vector<Expr>& also_uses = {});

  const Frame& frame_;
  const Trace& trace_;
  const Stored& stored_;
  const Reductions& reductions_;
  std::map<std::pair<ValueId, int>, int> built_, checked_;
};

}  // namespace meshfuse
