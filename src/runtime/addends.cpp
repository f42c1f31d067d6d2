// Tensors whose layouts are partial, as the host reads and writes them.
#include "ir/layout.h"
#include "ir/ops/strided_loops.h"
#include "runtime/share.h"
#include "scalar/scalar_ops.h"

namespace meshfuse {

void write_value(const Tensor& tensor, const Tensor::RunHandler& produce) {
  if (addend_index(tensor.layout(), tensor.world().rank()) == 0) return tensor.write(produce);
  tensor.write([&](int64_t /*position*/, int64_t count, std::byte* elements) {
    for (int64_t i = 0; i < count; ++i)
      write_number(tensor.type(), kNoAddend, elements + i * size_of(tensor.type()));
  });
}

Tensor stacked_addends(const Tensor& tensor) {
  TensorSpec spec = {tensor.type(), tensor.shape(), resolved(ownership_of(tensor.layout()))};
  std::vector<Split>& splits = *spec.layout.splits.emplace(spec.layout.splits.begin());
  int64_t& count = *spec.shape.insert(spec.shape.begin(), 1);
  for (const int axis : partial_axes(tensor.layout())) {
    splits.push_back({spec.layout.mesh->axes()[axis].name});
    count *= spec.layout.mesh->axis_size(axis);
  }
  LocalShape sizes = tensor.local_shape();
  std::vector<int64_t> strides = tensor.strides();
  sizes.insert(sizes.begin(), 1);
  strides.insert(strides.begin(), 0);
  return Tensor::borrow(tensor.world(), spec, tensor.data().get(), sizes, strides);
}

Array sum_of_addends(const Array& stacked) {
  const DType type = stacked.type();
  Array sum(type, {stacked.shape().begin() + 1, stacked.shape().end()});
  const ScalarOp& add = find_scalar_op("add");
  for_each_element(sum.shape(), {}, [&](int64_t position, const Offsets& /*at*/) {
    Number total = read_number(type, element_at(stacked, position));
    for (int64_t next = position + sum.elements(); next < stacked.elements();
         next += sum.elements())
      total = add.evaluate(total, read_number(type, element_at(stacked, next)));
    write_number(type, total, element_at(sum, position));
  });
  return sum;
}

Tensor without_addends(const Tensor& tensor) {
  if (partial_axes(tensor.layout()).empty()) return tensor;
  return shard(unshard(tensor), resolved(ownership_of(tensor.layout())), tensor.world());
}

}  // namespace meshfuse
