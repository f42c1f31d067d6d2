#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "meshfuse/array.h"
#include "meshfuse/layout.h"
#include "meshfuse/world.h"

namespace meshfuse {

/// A global tensor without its elements.
struct TensorSpec {
  DType type;
  Shape shape;
  Layout layout;
  /// The least bytes that this rank's buffer is to have. A plan asks for more than an input's share
  /// if a larger output goes into it.
  int64_t room = 0;

  bool operator==(const TensorSpec&) const = default;
};

/// All that a tensor is but for its memory.
struct TensorForm;

/// One rank's share of a global tensor, in the device's memory. Copies refer to the same elements.
class Tensor {
 public:
  /// Allocates the share as the layout says. The elements start unset.
  Tensor(const World& world, const TensorSpec& spec);

  static Tensor zeros(const World& world, const TensorSpec& spec);

  /// Wraps the caller's memory, which must outlive the work that uses it. `data` points at local
  /// index zero, and `strides`, in elements, default to the layout's. A call checks `sizes`.
  /// `room` counts the bytes from the buffer's first cell on that an output may go into, if they
  /// are more than the share's.
  static Tensor borrow(const World& world, const TensorSpec& spec, void* data,
                       const LocalShape& sizes, const std::vector<int64_t>& strides = {},
                       int64_t room = 0);

  const World& world() const { return world_; }
  DType type() const;
  const Shape& shape() const;
  const Layout& layout() const;
  const LocalShape& local_shape() const;
  const std::vector<int64_t>& strides() const;
  /// Zero on a rank outside the mesh.
  int64_t local_elements() const;
  /// Points at local index zero, and keeps the memory if the tensor owns it.
  const std::shared_ptr<std::byte>& data() const { return data_; }

  /// `count` elements in host memory that lie one after another in the row-major global tensor,
  /// from `position` on. Runs may be handled on several threads at once.
  using RunHandler = std::function<void(int64_t position, int64_t count, std::byte* elements)>;
  /// Sets the share from runs that `produce` fills. Waits for the rank's work.
  void write(const RunHandler& produce) const;
  /// Shows the share to `consume`. Waits for the rank's work.
  void read(const RunHandler& consume) const;

  /// For the runtime. The first allocates.
  Tensor(World world, std::shared_ptr<const TensorForm> form);
  Tensor(World world, std::shared_ptr<const TensorForm> form, std::shared_ptr<std::byte> data)
      : world_(std::move(world)), form_(std::move(form)), data_(std::move(data)) {}
  const std::shared_ptr<const TensorForm>& form() const { return form_; }

 private:
  World world_;
  std::shared_ptr<const TensorForm> form_;
  std::shared_ptr<std::byte> data_;
};

using Tensors = std::map<std::string, Tensor>;

/// This rank's share of `global`. No communication.
Tensor shard(const Array& global, const Layout& layout, const World& world);

/// The whole tensor, on every rank. Collective. For tests and tools: it goes through host memory.
Array unshard(const Tensor& tensor);

}  // namespace meshfuse
