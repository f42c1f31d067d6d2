#include "fuzz/readers.h"

#include <meshfuse/meshfuse.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/dtype_traits.h"

namespace meshfuse {

bool try_program(std::string_view bytes) {
  Fusion fusion;
  try {
    fusion = Fusion::parse(bytes);
  } catch (const UsageError&) {
    return false;
  }
  const std::string text = fusion.to_string();
  MF_ASSERT(Fusion::parse(text).input_names() == fusion.input_names());
  try {
    explain(fusion, {.ranks = static_cast<int>(bytes.size() % 4 + 1),
                     .sizes = {{"N", 12}},
                     .transport = bytes.size() % 8 < 4 ? "nccl" : "peer"})
        .to_json();
  } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): that is a right outcome.
  }
  return true;
}

bool try_tensor_file(std::string_view bytes) {
  static const World world = World::join({.device = "host"});
  static const int descriptor = memfd_create("tensors", 0);
  MF_ASSERT(ftruncate(descriptor, 0) == 0 &&
            pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  try {
    const TensorFile file(formatted("/proc/self/fd/{}", descriptor));
    for (const auto& [name, entry] : file.entries()) {
      const auto* const row =
          std::ranges::find(kDTypes, entry.type, &DTypeTraits::safetensors_name);
      TensorSpec spec = {row == std::end(kDTypes) ? DType::F32 : row->type, entry.shape, {}};
      spec.layout.mesh = Mesh("m", {{"x", 1}});
      spec.layout.splits.resize(entry.shape.size());
      file.load(name, spec, world);
      std::ranges::reverse(spec.shape);
      if (!spec.shape.empty()) file.load_part(name, {.is_transposed = true}, spec, world);
    }
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

}  // namespace meshfuse
