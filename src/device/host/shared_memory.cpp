#include "device/host/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "base/check.h"

namespace meshfuse {
namespace {

void check(bool succeeded, const char* call) {
  if (!succeeded) {
    throw Error(
        formatted("{} failed for shared memory: {}", call, std::generic_category().message(errno)));
  }
}

class File : NotCopied {
 public:
  File(int descriptor, const char* call) : descriptor_(descriptor) { check(descriptor >= 0, call); }
  ~File() {
    if (close(descriptor_) != 0) notice("close failed for shared memory");
  }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// The inode tells it from whatever has the same path in another namespace of processes.
std::string inode_at(const std::string& path) {
  struct stat status = {};
  check(stat(path.c_str(), &status) == 0, "stat");
  return formatted("{}:{}", status.st_dev, status.st_ino);
}

struct Unmap {
  void operator()(std::byte* memory) const {
    if (munmap(memory, bytes) != 0) notice("munmap failed for shared memory");
  }

  int64_t bytes;
  std::shared_ptr<File> file;
};

std::byte* map_file(const File& file, int64_t bytes) {
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  check(memory != MAP_FAILED, "mmap");
  return static_cast<std::byte*>(memory);
}

}  // namespace

std::shared_ptr<std::byte> allocate_shared_memory(int64_t bytes) {
  // The kernel would grant any size, and kill the process that used it.
  if (bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES))
    throw Error(formatted("cannot allocate {} bytes of host memory", bytes));
  const auto file = std::make_shared<File>(memfd_create("meshfuse", MFD_CLOEXEC), "memfd_create");
  check(ftruncate(file->descriptor(), bytes) == 0, "ftruncate");
  return {map_file(*file, bytes), Unmap{bytes, file}};
}

std::string handle_of_shared_memory(const std::shared_ptr<std::byte>& memory) {
  const std::string path =
      formatted("/proc/{}/fd/{}", getpid(), std::get_deleter<Unmap>(memory)->file->descriptor());
  return inode_at(path) + path;
}

std::shared_ptr<std::byte> map_shared_memory(const std::string& handle, int64_t bytes) {
  const std::string path = handle.c_str() + handle.find('/');
  if (!handle.starts_with(inode_at(path) + "/")) throw Error(path + " is not the peer's memory");
  return {map_file(File(open(path.c_str(), O_RDWR | O_CLOEXEC), "open"), bytes),
          Unmap{bytes, nullptr}};
}

}  // namespace meshfuse
