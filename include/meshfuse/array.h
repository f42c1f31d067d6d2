#pragma once

#include <complex>
#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "meshfuse/dtype.h"
#include "meshfuse/fusion.h"
#include "meshfuse/size.h"

namespace meshfuse {

/// A whole tensor in host memory, row-major. Copies share their elements.
class Array {
 public:
  /// The elements start unset.
  Array(DType type, Shape shape);

  DType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int64_t elements() const { return elements_; }
  std::byte* data() const { return data_.get(); }

  /// The element at a row-major position, converted.
  std::complex<double> get(int64_t position) const;
  void set(int64_t position, std::complex<double> value) const;

 private:
  DType type_;
  Shape shape_;
  int64_t elements_;
  std::shared_ptr<std::byte> data_;
};

using Arrays = std::map<std::string, Array>;

/// Evaluates a fusion with plain loops over whole tensors, ignoring every layout. `sizes` gives
/// the size and mesh axis names that the inputs' shapes do not.
Arrays reference(const Fusion& fusion, const Arrays& inputs, const Sizes& sizes = {},
                 const Scalars& scalars = {});

}  // namespace meshfuse
