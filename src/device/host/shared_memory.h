#pragma once

#include <memory>
#include <string>

// Memory that the processes of one user on one host can map. It has no name in any folder, so
// nothing is left of it when they end.

namespace meshfuse {

std::shared_ptr<std::byte> allocate_shared_memory(int64_t bytes);
/// What another process maps it by, for as long as this one holds it.
std::string handle_of_shared_memory(const std::shared_ptr<std::byte>& memory);
std::shared_ptr<std::byte> map_shared_memory(const std::string& handle, int64_t bytes);

}  // namespace meshfuse
