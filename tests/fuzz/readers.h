// What the fuzzers and the suite's seeded slice of them ask of any bytes.
#pragma once

#include <string_view>

namespace meshfuse {

// Each returns whether the bytes were accepted. They throw for any outcome but that or a
// UsageError.

/// A program also prints as text that reads back, and can be planned for a few ranks or is refused.
bool try_program(std::string_view bytes);
/// Every tensor of a file also loads, or is refused.
bool try_tensor_file(std::string_view bytes);

}  // namespace meshfuse
