// An explanation as text, as JSON and for Graphviz.
#include <nlohmann/json.hpp>

#include "base/integer.h"
#include "base/text.h"
#include "ir/layout.h"
#include "meshfuse/explain.h"

namespace meshfuse {

std::string Explanation::to_string() const {
  std::string text = formatted("Rank {} of {}\n\nValues\n", rank, ranks);
  for (const auto& [name, value] : values) {
    text += formatted("  {}: {}{} on {}\n      local {}, strides {}, allocation {}\n      {}\n",
                      name, name_of(value.type), bracketed(value.shape), value.layout.to_string(),
                      bracketed(value.local_shape), bracketed(value.strides),
                      bracketed(value.allocation), value.reason);
  }
  text += steps.empty() ? "\nThis rank has no steps.\n" : "\nSteps\n";
  int number = 0;
  for (const Step& step : steps) {
    text += formatted("  {}. {} {}: {} -> {}\n      {}\n", ++number, step.name, step.kind,
                      join(step.reads), join(step.writes), step.reason);
    if (step.kind == "library") continue;
    if (step.kind == "collective") {
      text +=
          formatted("      sends {} bytes, receives {}\n", step.bytes_sent, step.bytes_received);
      continue;
    }
    text += formatted(
        "      {} blocks of {} threads over {} piece(s), {} bytes of shared memory, {} guards\n    "
        "  stages {}\n",
        step.blocks, step.threads, step.pieces, step.shared_bytes, step.guards,
        join(step.stages, " then "));
    for (const auto& [name, reason] : step.boundaries)
      text += formatted("      {} is stored because {}\n", name, reason);
    for (const auto& [name, width] : step.vector)
      text += formatted("      {} is {} wide: {}\n", name, width, step.limits.at(name));
  }
  return text +
         formatted("\n{} bytes cross between ranks in all. This rank's workspace is {} bytes.\n",
                   wire_bytes, workspace_bytes);
}

std::string Explanation::to_json(bool cuda) const {
  using Json = nlohmann::ordered_json;
  using Numbers = std::vector<int64_t>;
  Json json = {{"ranks", ranks},
               {"rank", rank},
               {"values", Json::object()},
               {"steps", Json::array()},
               {"wire_bytes", wire_bytes},
               {"workspace_bytes", workspace_bytes},
               {"floor_bytes", floor_bytes}};
  // Appended directly: a lookup by name would scan all the earlier ones.
  auto& named = json["values"].get_ref<Json::object_t&>();
  for (const auto& [name, value] : values) {
    named.emplace_back(name, Json{{"type", name_of(value.type)},
                                  {"shape", Numbers(value.shape)},
                                  {"layout", ownership_of(value.layout).to_string()},
                                  {"local_shape", Numbers(value.local_shape)},
                                  {"strides", value.strides},
                                  {"loop", value.loop},
                                  {"allocation", value.allocation},
                                  {"reason", value.reason}});
  }
  for (const Step& step : steps) {
    Json entry = {{"kind", step.kind}};
    if (step.kind == "kernel") {
      entry.update({{"scheduler", step.name},
                    {"vector", step.vector},
                    {"limits", step.limits},
                    {"boundaries", step.boundaries},
                    {"guards", step.guards},
                    {"blocks", step.blocks},
                    {"threads", step.threads},
                    {"shared_bytes", step.shared_bytes},
                    {"pieces", step.pieces},
                    {"stages", step.stages}});
      if (cuda) entry["cuda"] = step.cuda;
    } else {
      entry["name"] = step.name;
    }
    if (step.kind == "collective")
      entry.update({{"bytes_sent", step.bytes_sent}, {"bytes_received", step.bytes_received}});
    entry.update({{"reads", step.reads}, {"writes", step.writes}, {"reason", step.reason}});
    json["steps"].push_back(std::move(entry));
  }
  return json.dump(2);
}

std::string Explanation::to_dot() const {
  // Graphviz quotes as JSON does.
  const auto quoted = [](const std::string& label) { return nlohmann::json(label).dump(); };
  std::string text =
      formatted("digraph plan {{\n  label={};\n", quoted(formatted("Rank {} of {}", rank, ranks)));
  // A step may write a name that an earlier one wrote.
  std::map<std::string, std::string> latest;
  int count = 0;
  const auto add_value = [&](const std::string& name) {
    const auto value = values.find(name);
    const std::string about =
        value == values.end()
            ? ""
            : formatted("\n{}{}", name_of(value->second.type), bracketed(value->second.shape));
    text += formatted("  value{} [label={}];\n", ++count, quoted(name + about));
    return latest[name] = formatted("value{}", count);
  };
  for (const size_t number : sequence(steps.size())) {
    const Step& step = steps[number];
    const bool exchanges = step.kind == "collective";
    const std::string about =
        exchanges ? formatted("\nsends {} bytes, receives {}", step.bytes_sent, step.bytes_received)
                  : "";
    text += formatted("  step{} [shape=box, style=filled, fillcolor={}, label={}, tooltip={}];\n",
                      number + 1, exchanges ? "orange" : "lightblue",
                      quoted(formatted("{}. {} {}{}", number + 1, step.name, step.kind, about)),
                      quoted(step.reason));
    for (const std::string& name : step.reads) {
      const std::string from = latest.contains(name) ? latest[name] : add_value(name);
      text += formatted("  {} -> step{};\n", from, number + 1);
    }
    for (const std::string& name : step.writes) {
      const std::string to = add_value(name);
      text += formatted("  step{} -> {};\n", number + 1, to);
    }
  }
  return text + "}\n";
}

}  // namespace meshfuse
