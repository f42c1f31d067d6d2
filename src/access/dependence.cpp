#include "access/dependence.h"

namespace meshfuse {
namespace {

void note_axes(const Body& body, Expr expr, Dependence& dependence) {
  for (const Body::Axis& axis : body.axes) {
    if (axis.role != Role::Part && expr.depends_on(axis.variable))
      (axis.role == Role::Along ? dependence.along : dependence.across) = true;
  }
}

}  // namespace

std::vector<Dependence> dependences_of(const Body& body) {
  using enum Operation::Kind;
  if (!body.has_rows) return std::vector<Dependence>(body.operations.size());
  std::vector<Dependence> all;
  for (const Operation& operation : body.operations) {
    Dependence own = {0, false, false, false};
    for (const std::vector<int>* earlier : {&operation.operands, &operation.lookups}) {
      for (const int id : *earlier) {
        own = {std::max(own.level, all[id].level), own.follows_columns || all[id].follows_columns,
               own.across || all[id].across, own.along || all[id].along};
      }
    }
    if (operation.kind == Store) own.across = own.along = false;
    for (const Expr& expr : operation.exprs) note_axes(body, expr, own);
    if (operation.is_access()) {
      note_axes(body, body.accesses[operation.which].address, own);
      for (const Expr& condition : body.accesses[operation.which].conditions)
        note_axes(body, condition, own);
    }
    if (operation.kind == Reduce && operation.over() == Role::Along) {
      own = {own.level + 1, false, true, false};
    } else if (operation.kind == Reduce) {
      own = {own.level, true, false, true};
    }
    all.push_back(own);
  }
  return all;
}

std::vector<int> work_along_rows(const Body& body, const std::vector<Dependence>& dependences,
                                 int level) {
  using enum Operation::Kind;
  std::vector<int> work;
  for (const int id : sequence(body.operations.size())) {
    const Operation& operation = body.operations[id];
    const Dependence& own = dependences[id];
    const bool is_due = operation.kind == Reduce
                            ? dependences[operation.operands[0]].level == level
                            : (operation.kind == Store || operation.kind == Lookup) && own.along &&
                                  !own.follows_columns && own.level == level;
    if (is_due) work.push_back(id);
  }
  return work;
}

}  // namespace meshfuse
