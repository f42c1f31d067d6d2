// Arrays in and out by DLPack 1.
#pragma once

#include <nanobind/ndarray.h>

#include "binding.h"

namespace meshfuse::python {

struct ExchangeTable;

/// An array's memory, for as long as this lasts.
struct ArrayView {
  nb::object owner;
  void* data;
  DType type;
  LocalShape sizes;
  /// In elements.
  std::vector<int64_t> strides;
  /// None for host memory.
  std::optional<int> gpu;
  bool is_read_only;
};

/// How one library's arrays come and go.
class Framework {
 public:
  /// `current_stream`, if the library has such a thing, gives a GPU's as a handle and its owner.
  Framework(nb::handle array_type, nb::object from_dlpack, nb::object current_stream);

  struct Stream {
    void* handle;
    nb::object owner;
  };
  /// None if the library has no such thing.
  std::optional<Stream> current_stream(int gpu) const;

  /// For work in that stream. With none, for a look at its shape.
  ArrayView view(nb::handle array, std::optional<void*> stream) const;
  nb::object array_of(const Tensor& tensor) const;

 private:
  // A library's functions in C, which cost a tenth of its Python methods.
  const ExchangeTable* table_ = nullptr;
  nb::object from_dlpack_, current_stream_;
};

/// The deleter of a borrowed tensor's memory, which keeps its array.
struct Loan {
  void operator()(std::byte* /*data*/) const {}

  std::shared_ptr<nb::object> owner;
  bool is_read_only;
};
/// Throws if the tensor is a read-only array's.
void check_writable(const std::string& name, const Tensor& tensor);

/// Any array, by its Python methods.
ArrayView view_by_protocol(nb::handle array, std::optional<void*> stream);
/// Keeps a stream's owner for as long as the world may use it.
void keep_stream(const World& world, const nb::object& owner);

/// Throws unless the memory is on the world's device.
void check_device(const ArrayView& view, const World& world);

/// A tensor's `__dlpack__` and `__dlpack_device__`.
nb::object capsule_of(const Tensor& tensor, bool is_versioned);
std::pair<int, int> dlpack_device(const World& world);

}  // namespace meshfuse::python
