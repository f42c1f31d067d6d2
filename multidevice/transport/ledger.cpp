#include "transport/ledger.h"

#include <algorithm>

namespace meshfuse {
namespace {

constexpr const char* kUnlike = "the ranks are not making the same calls";

}  // namespace

int Ledger::add_plan() {
  names_.emplace_back("a plan that was refused");
  return static_cast<int>(names_.size()) - 1;
}

void Ledger::enter(int tag) {
  ++note_.count;
  note_.digest = (note_.digest ^ note_.digest >> 29) * 0x9E3779B97F4A7C15ULL + tag + 1;
  note_.tags[note_.count % note_.tags.size()] = tag;
  latest_[note_.count % latest_.size()] = {tag, note_.digest};
}

const std::string& Ledger::name_of(int tag, int modulus) const {
  static const std::string unknown = "a plan that this rank lacks";
  const int64_t last = std::ssize(names_) - 1;
  return tag < 0 || tag > last ? unknown : names_[tag + (last - tag) / modulus * modulus];
}

std::optional<std::string> Ledger::difference(int own_rank, int rank, const Note& theirs) const {
  const auto is_known = [&](int64_t call) {
    return call > 0 && call <= note_.count && call > note_.count - std::ssize(latest_);
  };
  for (int64_t call = theirs.count - std::ssize(theirs.tags) + 1; call <= theirs.count; ++call) {
    if (!is_known(call)) continue;
    const int own = latest_[call % latest_.size()].tag;
    const int tag = theirs.tags[call % theirs.tags.size()];
    if (own != tag) return clash(own_rank, own, rank, tag, INT32_MAX);
  }
  if (!is_known(theirs.count) || latest_[theirs.count % latest_.size()].digest == theirs.digest)
    return std::nullopt;
  return formatted("{}: ranks {} and {} differ in one of their first {}", kUnlike, own_rank, rank,
                   theirs.count);
}

std::string Ledger::clash(int own_rank, int own_tag, int rank, int tag, int modulus) const {
  const auto [first, second] =
      std::minmax({std::pair(own_rank, name_of(own_tag % modulus, modulus)),
                   std::pair(rank, name_of(tag, modulus))});
  return formatted("{}: rank {} is at {} where rank {} is at {}", kUnlike, first.first,
                   first.second, second.first, second.second);
}

}  // namespace meshfuse
