#include "meshfuse/array.h"

#include "ir/layout.h"
#include "ir/ops/strided_loops.h"
#include "ir/sizes.h"
#include "scalar/number.h"

namespace meshfuse {
namespace {

std::byte* checked_element(const Array& array, int64_t position) {
  MF_USER_CHECK(position >= 0 && position < array.elements(),
                "position {} is outside an array of {} elements", position, array.elements());
  return element_at(array, position);
}

}  // namespace

Array::Array(DType type, Shape shape) : type_(type), shape_(std::move(shape)) {
  check_shape(to_sizes(shape_));
  elements_ = product(shape_);
  data_ = allocate_host(elements_ * size_of(type));
}

std::complex<double> Array::get(int64_t position) const {
  return as_complex(read_number(type_, checked_element(*this, position)));
}

void Array::set(int64_t position, std::complex<double> value) const {
  write_number(type_, value, checked_element(*this, position));
}

}  // namespace meshfuse
