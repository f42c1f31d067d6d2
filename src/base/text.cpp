#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/check.h"

namespace meshfuse {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace = diagonal + (std::tolower(letter) == std::tolower(b[j]) ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replace, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void check_name(std::string_view what, std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  MF_USER_CHECK(!name.empty() && name != "_" && (name[0] < '0' || name[0] > '9') &&
                    name.find_first_not_of(kAllowed) == std::string_view::npos,
                "'{}' cannot name {}: use letters, digits and underscores, with no digit first",
                name, what);
}

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestCompared = 64;
  if (name.size() > kLongestCompared) return "";
  size_t least = (name.size() + 1) / 3 + 1;
  std::string advice;
  for (const std::string& candidate : known) {
    const size_t distance = edit_distance(name, candidate);
    if (distance < least) {
      least = distance;
      advice = formatted("; did you mean '{}'?", candidate);
    }
  }
  return advice;
}

}  // namespace meshfuse
