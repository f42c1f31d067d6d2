#include "tokenizer.h"

#include <meshfuse/error.h>
#include <pcre2.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <memory>

namespace {

using meshfuse::UsageError;

// The vocabulary spells bytes that do not print as the code points from 256 on, in order.
std::string unspelled(const std::string& token) {
  const auto prints = [](int byte) {
    return (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
  };
  std::string bytes;
  for (size_t i = 0; i < token.size(); ++i) {
    int code = static_cast<unsigned char>(token[i]);
    if (code >= 128) code = (code & 31) << 6 | (token[++i] & 63);
    for (int byte = 0, next = 256; code >= 256 && byte < 256; ++byte) {
      if (!prints(byte) && next++ == code) code = byte;
    }
    bytes += static_cast<char>(code);
  }
  return bytes;
}

auto splitter(const std::string& pattern) {
  int status = 0;
  PCRE2_SIZE place = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP, &status, &place, nullptr),
      pcre2_code_free);
  if (!code) throw UsageError(std::format("pattern {} is malformed at {}", pattern, place));
  return [code](const std::string& text) {
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                  pcre2_match_data_free);
    std::vector<std::string> pieces;
    for (size_t done = 0; done < text.size();) {
      const int found =
          pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                      PCRE2_NOTEMPTY | (done > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(), nullptr);
      if (found < PCRE2_ERROR_NOMATCH) throw UsageError("a prompt is not UTF-8");
      const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(match.get());
      const size_t end = found < 0 ? text.size() : ends[0] > done ? ends[0] : ends[1];
      pieces.push_back(text.substr(done, end - done));
      done = end;
    }
    return pieces;
  };
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw UsageError("cannot open it");
  const nlohmann::json json = nlohmann::json::parse(file);
  const nlohmann::json& model = json.at("model");
  if (model.value("type", "BPE") != "BPE" || !json.at("normalizer").is_null() ||
      json.at("decoder").at("type") != "ByteLevel")
    throw UsageError("it is not byte-level BPE");
  takes_whole_words_ = model.value("ignore_merges", false);
  for (const auto& entry : model.at("vocab").items())
    ids_[texts_[entry.value()] = unspelled(entry.key())] = entry.value();
  for (const nlohmann::json& merge : model.at("merges")) {
    const std::string text =
        merge.is_array() ? merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>()
                         : merge.get<std::string>();
    const size_t space = text.find(' ');
    merges_.try_emplace({unspelled(text.substr(0, space)), unspelled(text.substr(space + 1))},
                        merges_.size());
  }
  std::vector<std::string> added;
  for (const nlohmann::json& token : json.at("added_tokens"))
    added_[texts_[token.at("id")] = added.emplace_back(token.at("content"))] = token.at("id");
  // Of two that start at one place, the longer counts.
  std::sort(added.rbegin(), added.rend());
  std::string pattern = "(?!)";
  for (const std::string& token : added) pattern += "|\\Q" + token + "\\E";
  splitters_.emplace_back(splitter(pattern));
  add_splitter(json.at("pre_tokenizer"));
  add_prefix(json.at("post_processor"));
} catch (const std::exception& error) {
  throw UsageError(
      std::format("{}: {}. Without it, give the prompts with --ids", path, error.what()));
}

void Tokenizer::add_splitter(const nlohmann::json& step) {
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const nlohmann::json& part : step.at("pretokenizers")) add_splitter(part);
  } else if (type == "Digits") {
    splitters_.emplace_back(splitter(step.at("individual_digits") ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "Split" && step.at("behavior") == "Isolated") {
    splitters_.emplace_back(splitter(step.at("pattern").at("Regex")));
  } else if (type != "ByteLevel" || step.at("add_prefix_space")) {
    throw UsageError("it splits text in an unknown way: " + step.dump());
  } else if (step.value("use_regex", true)) {
    splitters_.emplace_back(
        splitter(R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)"));
  }
}

void Tokenizer::add_prefix(const nlohmann::json& step) {
  if (step.is_null()) return;
  for (const nlohmann::json& part : step.value("processors", nlohmann::json())) add_prefix(part);
  for (const nlohmann::json& part : step.value("single", nlohmann::json())) {
    if (!part.contains("SpecialToken")) break;
    prefix_.push_back(added_.at(part["SpecialToken"].at("id")));
  }
}

void Tokenizer::add_word(const std::string& word, std::vector<int64_t>& ids) const {
  if (takes_whole_words_ && ids_.contains(word)) return ids.push_back(ids_.at(word));
  std::vector<std::string> parts;
  for (const char byte : word) parts.emplace_back(1, byte);
  for (;;) {
    std::pair<size_t, size_t> first = {merges_.size(), 0};
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto merge = merges_.find({parts[i], parts[i + 1]});
      if (merge != merges_.end()) first = std::min(first, {merge->second, i});
    }
    if (first.first == merges_.size()) break;
    parts[first.second] += parts[first.second + 1];
    parts.erase(parts.begin() + static_cast<int64_t>(first.second) + 1);
  }
  for (const std::string& part : parts) {
    if (ids_.contains(part)) ids.push_back(ids_.at(part));
  }
}

std::vector<int64_t> Tokenizer::encode(const std::string& text) const {
  std::vector<int64_t> ids = prefix_;
  const std::function<void(const std::string&, size_t)> add = [&](const std::string& piece,
                                                                  size_t depth) {
    if (depth == 1 && added_.contains(piece)) return ids.push_back(added_.at(piece));
    if (depth == splitters_.size()) return add_word(piece, ids);
    for (const std::string& part : splitters_[depth](piece)) add(part, depth + 1);
  };
  add(text, 0);
  return ids;
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids) const {
  std::string text;
  for (const int64_t id : ids) text += texts_.contains(id) ? texts_.at(id) : "";
  return text;
}
