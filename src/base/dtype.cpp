#include "base/dtype_traits.h"

namespace meshfuse {

int size_of(DType type) { return traits(type).size; }

std::string_view name_of(DType type) { return traits(type).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DTypeTraits& row : kDTypes) {
    if (name == row.name || name == row.pytorch_name) return row.type;
  }
  return std::nullopt;
}

}  // namespace meshfuse
