// Ops by name, for front ends such as the text form and Python.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "meshfuse/fusion.h"

namespace meshfuse {

struct Parameter {
  /// An integer may be written as true or false.
  enum class Kind { Tensor, Tensors, Integer, Integers, Type };
  std::string_view name;
  Kind kind = Kind::Tensor;
  std::optional<int> by_default{};
  /// Whether a tensor may be left out, or a list, which is then empty.
  bool is_optional = false;
};

/// An op's arguments, sorted by kind and each kind in the order of its parameters.
struct Arguments {
  std::vector<Operand> tensors;
  std::vector<std::vector<Size>> integers{};
  DType type = DType::F32;
  std::set<std::string_view> left_out{};
};

/// Every op that a program can call.
std::map<std::string_view, std::vector<Parameter>> op_table();

struct Op;

/// Collects the arguments of one call, by position or by keyword.
class OpCall {
 public:
  explicit OpCall(std::string_view op);

  /// Moves on to the next parameter, or to the one named.
  const Parameter& next(std::string_view keyword = "");
  /// That parameter's argument.
  void give(Arguments argument) { given_[slot_] = std::move(argument); }
  Value add_to(const std::shared_ptr<Graph>& graph) const;

 private:
  std::string signature() const;

  const Op* op_;
  std::vector<std::optional<Arguments>> given_;
  size_t count_ = 0, slot_ = 0;
};

}  // namespace meshfuse
