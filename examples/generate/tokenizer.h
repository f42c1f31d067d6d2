#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>
#include <vector>

/// Byte-level BPE, as a tokenizer.json of GPT-2 or Llama 3 describes it.
class Tokenizer {
 public:
  explicit Tokenizer(const std::string& path);

  std::vector<int64_t> encode(const std::string& text) const;
  std::string decode(const std::vector<int64_t>& ids) const;

 private:
  void add_splitter(const nlohmann::json& step);
  void add_prefix(const nlohmann::json& step);
  void add_word(const std::string& word, std::vector<int64_t>& ids) const;

  std::unordered_map<std::string, int64_t> ids_, added_;
  std::unordered_map<int64_t, std::string> texts_;
  std::map<std::pair<std::string, std::string>, size_t> merges_;
  bool takes_whole_words_ = false;
  std::vector<int64_t> prefix_;
  /// Each cuts pieces of text at its matches. The first finds the added tokens.
  std::vector<std::function<std::vector<std::string>(const std::string&)>> splitters_;
};
