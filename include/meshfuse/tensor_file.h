#pragma once

#include <map>
#include <memory>
#include <string>

#include "meshfuse/tensor.h"

namespace meshfuse {

/// A safetensors file of global tensors. A rank reads only its own shares.
class TensorFile {
 public:
  struct Entry {
    /// As the file spells it. It may be a type that meshfuse does not have.
    std::string type;
    Shape shape;
    int64_t begin, end;
  };

  explicit TensorFile(std::string path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Throws if there is none.
  const Entry& entry(const std::string& name) const;
  /// Throws unless the file's tensor has the spec's type and shape. No communication.
  Tensor load(const std::string& name, const TensorSpec& spec, const World& world) const;

 private:
  std::string path_;
  std::shared_ptr<const std::byte> contents_;
  std::map<std::string, Entry> entries_;
};

/// Writes a safetensors file, each rank its own shares, so all must see the same file system. The
/// file appears whole or not at all. Collective.
void save_tensors(const std::string& path, const Tensors& tensors, const World& world);

}  // namespace meshfuse
