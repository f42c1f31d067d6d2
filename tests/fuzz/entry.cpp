// libFuzzer's entry to the reader that MESHFUSE_READER names.
#include <cstdint>

#include "fuzz/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  meshfuse::MESHFUSE_READER({reinterpret_cast<const char*>(data), size});
  return 0;
}
