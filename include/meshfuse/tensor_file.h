#pragma once

#include <map>
#include <memory>
#include <string>

#include "meshfuse/tensor.h"

namespace meshfuse {

/// One or more safetensors files of global tensors. A rank reads only its own shares.
class TensorFile {
 public:
  struct Entry {
    /// As the file spells it. It may be a type that meshfuse does not have.
    std::string type;
    Shape shape;
    /// The file's bytes, and where in them the tensor is.
    std::shared_ptr<const std::byte> contents;
    int64_t begin, end;
  };

  /// One of `count` equal parts along the first dimension, after reversing the dimensions or not.
  struct Part {
    bool is_transposed = false;
    int64_t index = 0, count = 1;
  };

  /// A file, a JSON index whose "weight_map" names the files beside it, or a folder that holds
  /// model.safetensors or model.safetensors.index.json.
  explicit TensorFile(std::string path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Throws if there is none.
  const Entry& entry(const std::string& name) const;
  /// Throws unless the file's tensor has the spec's type and shape. No communication.
  Tensor load(const std::string& name, const TensorSpec& spec, const World& world) const;

  /// The same for a part of a tensor, which is converted if both types are real floating-point.
  Tensor load_part(const std::string& name, const Part& part, const TensorSpec& spec,
                   const World& world) const;

 private:
  std::string path_;
  std::map<std::string, Entry> entries_;
};

/// Writes a safetensors file, each rank its own shares, so all must see the same file system. The
/// file appears whole or not at all. Collective.
void save_tensors(const std::string& path, const Tensors& tensors, const World& world);

}  // namespace meshfuse
