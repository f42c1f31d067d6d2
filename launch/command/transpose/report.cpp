#include "report.h"

#include <cstring>
#include <filesystem>
#include <format>
#include <print>

namespace meshfuse::command {
namespace {

struct Column {
  const char *key, *title;
  int width;
  // After the point.
  int digits = 1;
};

constexpr Column kColumns[] = {{"transpose", "transpose", 13},
                               {"shape", "shape", 15},
                               {"type", "type", 5},
                               {"mesh", "mesh", 6},
                               {"transport", "by", 5},
                               {"microseconds", "us", 10},
                               {"before_microseconds", "before", 9},
                               {"exchange_microseconds", "exchange", 9},
                               {"after_microseconds", "after", 9},
                               {"bus_gigabytes_per_second", "bus GB/s", 9, 2},
                               {"share_of_floor", "of floor", 9, 2},
                               {"plain_microseconds", "plain us", 10}};

std::string text_of(const Json& value) {
  if (value.is_array()) return crossed(value.get<std::vector<int64_t>>());
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

std::string table_line(const Json& row, bool has_titles) {
  std::string line;
  for (const auto& [key, title, width, digits] : kColumns) {
    if (!row.contains(key)) continue;
    const std::string cell = has_titles ? title
                             : row[key].is_number_float()
                                 ? std::format("{:.{}f}", row[key].get<double>(), digits)
                                 : text_of(row[key]);
    line += line.empty() ? std::format("{:<{}}", cell, width) : std::format(" {:>{}}", cell, width);
  }
  return line;
}

std::string csv_field(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + "\"";
}

// The file appears whole. With no text, this only finds out whether it can.
void save(const std::string& path, const std::optional<std::string>& text) {
  std::error_code ignored;
  // A pipe or a device is written to, and a link is followed.
  const bool is_stream = std::filesystem::is_other(path, ignored);
  if (is_stream && (!text || std::ofstream(path) << *text << std::flush)) return;
  const std::string target = std::filesystem::weakly_canonical(path, ignored);
  const std::string partial = target + ".partial";
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const bool is_saved = !is_stream && !is_folder && !target.empty() &&
                        std::ofstream(partial) << text.value_or("") << std::flush &&
                        (!text || std::rename(partial.c_str(), target.c_str()) == 0);
  const int cause = is_folder ? EISDIR : errno;
  std::remove(partial.c_str());
  if (!is_saved)
    throw UsageError(
        std::format("--csv: cannot write {}: {}", path, std::generic_category().message(cause)));
}

}  // namespace

Report::Report(const Options& options, std::string hardware, size_t total)
    : options_(options), hardware_(std::move(hardware)), total_(total) {
  if (!options.csv.empty()) save(options.csv, std::nullopt);
  if (!options.json)
    std::println("{}.{}", hardware_, options.model ? "" : " Every result is verified bit for bit.");
}

void Report::announce(const std::string& work) const {
  const auto seconds =
      std::chrono::duration_cast<std::chrono::seconds>(std::chrono::steady_clock::now() - start_)
          .count();
  if (seconds >= 5)
    std::println(stderr, "[{}/{}, {} s] {}", rows_.size() + 1, total_, seconds, work);
}

void Report::add(Json row) {
  row["scaling"] = options_.scaling;
  row["modelled"] = options_.model;
  row["hardware"] = hardware_;
  if (!options_.json && rows_.empty()) std::println("{}", table_line(row, true));
  if (!options_.json) std::println("{}", table_line(row, false));
  std::fflush(stdout);
  rows_.push_back(std::move(row));
}

void Report::add_trial(const Problem& problem, const Trial& trial, bool is_best) {
  trials_.push_back({{"shape", std::vector<int64_t>(problem.shape)},
                     {"type", name_of(problem.type)},
                     {"mesh", trial.grid},
                     {"transport", trial.transport},
                     {"microseconds", trial.microseconds},
                     {"chosen", is_best}});
  if (options_.json) return;
  std::println("{} {} {} on {} by {}: {:.1f} us", is_best ? "Chose" : "  not",
               name_of(problem.type), crossed(problem.shape), crossed(trial.grid), trial.transport,
               trial.microseconds);
}

void Report::finish() {
  Json versions = {{"meshfuse", version()}};
  std::string listed = "meshfuse " + version();
  for (const Library& library : options_.model ? std::vector<Library>() : libraries()) {
    if (library.version.empty()) continue;
    versions[library.name] = library.version;
    listed += std::format("; {} {}", library.name, library.version);
  }
  if (options_.json) {
    Json json = {{"ok", true},
                 {"modelled", options_.model},
                 {"hardware", hardware_},
                 {"versions", versions}};
    if (options_.autotune) json["trials"] = trials_;
    json["results"] = rows_;
    std::println("{}", json.dump(2));
  } else {
    if (rows_[0].contains("plain"))
      std::println("Plain is {}, of the same bytes.", text_of(rows_[0]["plain"]));
    std::println("{}", listed);
  }
  if (options_.csv.empty()) return;
  std::string text;
  for (const auto& field : rows_[0].items()) text += field.key() + ",";
  text += "versions\n";
  for (const Json& row : rows_) {
    for (const Json& field : row) text += csv_field(text_of(field)) + ",";
    text += csv_field(listed) + "\n";
  }
  save(options_.csv, text);
}

}  // namespace meshfuse::command
