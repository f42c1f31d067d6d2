#include <CLI/CLI.hpp>
#include <charconv>
#include <format>
#include <nlohmann/json.hpp>
#include <print>

#include "commands.h"

namespace meshfuse::command {
namespace {

using Texts = std::vector<std::string>;

template <class T>
std::optional<T> read_whole(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

Scalar read_number(std::string_view text, const std::string& option) {
  if (text == "true" || text == "True" || text == "false" || text == "False")
    return int64_t{text.size() == 4 ? 1 : 0};
  if (const auto integer = read_whole<int64_t>(text)) return *integer;
  if (const auto real = read_whole<double>(text)) return *real;
  // As Python writes a complex number: 1+2j.
  for (size_t sign = 0; text.ends_with('j') && sign < text.size(); ++sign) {
    if (sign > 0 && text[sign] != '+' && text[sign] != '-') continue;
    const size_t start = sign + (text[sign] == '+' ? 1 : 0);
    const auto real = sign == 0 ? 0.0 : read_whole<double>(text.substr(0, sign));
    const auto imaginary = read_whole<double>(text.substr(start, text.size() - 1 - start));
    if (real && imaginary) return std::complex(*real, *imaginary);
  }
  throw UsageError(std::format("{}: '{}' is not a number", option, text));
}

// "4x8", with from `least` to `most` positive sizes.
Shape read_sizes(const std::string& text, const std::string& option, size_t least, size_t most) {
  Shape sizes;
  for (const std::string& part : CLI::detail::split(text, 'x'))
    sizes.push_back(read_whole<int64_t>(part).value_or(0));
  if (sizes.size() < least || sizes.size() > most || *std::ranges::min_element(sizes) < 1) {
    throw UsageError(
        std::format("{} {}: expected {} positive sizes joined by x", option, text,
                    least == most ? std::to_string(least) : std::format("{} or {}", least, most)));
  }
  return sizes;
}

// An option that may be repeated, or given a list with commas.
CLI::Option* add_list(CLI::App& app, const std::string& name, const std::string& example,
                      const std::string& help,
                      const std::function<void(const std::string&)>& take) {
  const auto take_all = [take](const Texts& texts) {
    std::for_each(texts.begin(), texts.end(), take);
  };
  return app.add_option_function<Texts>(name, take_all, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name(example);
}

CLI::IsMember is_transport() {
  Texts names = {"auto"};
  names.insert(names.end(), std::begin(kTransports), std::end(kTransports));
  return CLI::IsMember(names);
}

CLI::App& add_command(CLI::App& app, Options& options, const std::string& name,
                      const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command
      .add_option("--ranks", options.world.ranks,
                  "Ranks to start as threads, when not under mpirun or srun")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--device", options.world.device, "Where kernels run")
      ->check(CLI::IsMember({"auto", "cuda", "host"}));
  command
      .add_option("--timeout", options.world.timeout_seconds, "Seconds that any one wait may take")
      ->capture_default_str();
  command.add_flag("--json", options.json, "Print the result as JSON");
  if (name == "doctor") return command;
  command
      .add_option("--scratch-limit", options.world.scratch_limit,
                  "Bytes of scratch memory for one exchange, such as 64MiB; more goes in chunks")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  command
      .add_option("--overlap", options.world.overlap_bytes,
                  "Larger messages go in chunks of this size, such as 8MiB, beside the steps "
                  "around them; auto times some sizes")
      ->transform(CLI::Validator(
          [](std::string& text) {
            if (text != "auto") return CLI::AsSizeValue(/*kb_is_1000=*/true)(text);
            text = std::to_string(kMeasuredOverlap);
            return std::string();
          },
          "SIZE|auto"));
  add_list(command, "--set", "NAME=VALUE", "Give a size name or a scalar its value",
           [&](const std::string& text) {
             const size_t equals = text.find('=');
             if (equals == std::string::npos)
               throw UsageError(std::format("--set {}: expected NAME=VALUE", text));
             options.settings[text.substr(0, equals)] =
                 read_number(std::string_view(text).substr(equals + 1), "--set " + text);
           });
  if (name == "transpose" || name == "bench") {
    command.add_flag("--captured", options.captured,
                     "Time calls as one CUDA graph, which leaves the host's share out");
  }
  if (name == "transpose") return command;
  command.add_option("program", options.program, "A program in the .mf text form")->required();
  command.add_option("--transport", options.world.transport, "How ranks exchange data")
      ->check(is_transport());
  return command;
}

void add_program_commands(CLI::App& app, Options& options) {
  CLI::App& running = add_command(app, options, "run", "Run a program");
  running.add_option("--input", options.input,
                     "A safetensors file of global inputs; seeded values by default");
  running.add_option("--output", options.output, "A safetensors file to write the outputs to");
  running.add_flag("--check", options.check,
                   "Compare with the reference evaluator, and turn on the host executor's checks");
  running.callback([&] { run(options); });

  CLI::App& explaining =
      add_command(app, options, "explain", "Show a program's layouts and steps; needs no GPU");
  explaining.add_option("--rank", options.rank, "The rank whose steps to show");
  explaining
      .add_option("--ranks-per-host", options.ranks_per_host, "Ranks that share the fast links")
      ->capture_default_str();
  CLI::Option* const cuda = explaining.add_flag("--cuda", options.cuda, "Print the kernels");
  CLI::Option* const dot = explaining.add_flag("--dot", options.dot, "Print the plan for Graphviz")
                               ->excludes(cuda, "--json");
  add_list(explaining, "--draw", "VALUE", "Draw which ranks hold which parts of a value",
           [&](const std::string& name) { options.drawn.push_back(name); })
      ->excludes(cuda, dot, "--json");
  explaining.callback([&] { explain(options); });

  CLI::App& timing =
      add_command(app, options, "bench", "Time a program beside the memory floor, and verify it");
  timing.add_option("--input", options.input,
                    "A safetensors file of global inputs; seeded values by default");
  timing.callback([&] { bench(options); });
}

void add_model_options(CLI::App& command, Options& options) {
  CLI::Option* const model =
      command
          .add_flag("--model", options.model,
                    "Predict the times from the rates below, for up to --ranks GPUs")
          ->excludes("--autotune", "--captured");
  const auto add_figure = [&](const std::string& name, auto& figure, const std::string& help) {
    command.add_option(name, figure, help)
        ->needs(model)
        ->check(CLI::Range(1e-6, 1e9))
        ->capture_default_str();
  };
  add_figure("--ranks-per-host", options.ranks_per_host, "GPUs that share the fast links");
  add_figure("--memory-rate", options.links.memory, "GB/s that a GPU reads plus writes");
  add_figure("--host-rate", options.links.host, "GB/s from a GPU to those of its host");
  add_figure("--network-rate", options.links.network, "GB/s from a GPU to other hosts");
  add_figure("--host-latency", options.links.host_latency,
             "Microseconds for an exchange within a host");
  add_figure("--network-latency", options.links.network_latency, "The same between hosts");
}

void add_transpose(CLI::App& app, Options& options) {
  CLI::App& transposing =
      add_command(app, options, "transpose", "Time and verify slab and pencil transposes");
  add_list(transposing, "--shape", "NxM[xK]",
           "Global sizes: two for a slab, three for a pencil cycle", [&](const std::string& text) {
             options.shapes.push_back(read_sizes(text, "--shape", 2, 3));
           });
  add_list(transposing, "--mesh", "RxC", "Process grids for pencils; the squarest by default",
           [&](const std::string& text) {
             const Shape grid = read_sizes(text, "--mesh", 2, 2);
             if (std::ranges::max(grid) > 1 << 20)
               throw UsageError(std::format("--mesh {} is too large", text));
             options.grids.push_back({static_cast<int>(grid[0]), static_cast<int>(grid[1])});
           });
  add_list(transposing, "--type", "TYPE", "Element types; f32 by default",
           [&](const std::string& text) {
             const std::optional<DType> type = parse_dtype(text);
             if (!type) throw UsageError(std::format("--type: unknown type '{}'", text));
             options.types.push_back(*type);
           });
  add_list(transposing, "--transport", "NAME", "Any of auto, peer, nccl, mpi, ucx and copy",
           [&](const std::string& text) { options.transports.push_back(text); })
      ->check(is_transport());
  transposing
      .add_option("--scaling", options.scaling,
                  "Run on 1, 2, 4 and so on of the ranks; with weak, each keeps a share of the "
                  "size of --shape")
      ->check(CLI::IsMember({"strong", "weak"}))
      ->excludes("--mesh");
  transposing.add_flag("--autotune", options.autotune,
                       "Try the grids and transports, and run the fastest");
  transposing.add_option("--csv", options.csv, "A file to write the results to");
  add_model_options(transposing, options);
  transposing.callback([&] { options.model ? model_transposes(options) : transpose(options); });
}

// Every rank that is left learns of an error, so the first speaks for all.
int report(const std::exception& error, bool json, int status) {
  if (!is_first_to_report(error)) return status;
  const std::string message = error.what();
  std::println(stderr, "meshfuse: error: {}", message);
  const nlohmann::ordered_json result = {{"ok", false}, {"error", message}};
  if (json)
    std::println("{}", result.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  return status;
}

int dispatch(int count, char** words) {
  Options options;
  CLI::App app("meshfuse compiles and runs tensor programs over a mesh of GPUs.", "meshfuse");
  app.require_subcommand(1);
  app.set_version_flag("--version", version());
  add_program_commands(app, options);
  add_transpose(app, options);
  bool is_well = true;
  add_command(app, options, "doctor", "Show the GPUs and libraries, and test each transport")
      .callback([&] { is_well = doctor(options); });
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    return launcher_rank().value_or(0) == 0 ? app.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    return report(UsageError(std::format("{}; see meshfuse --help", error.what())), options.json,
                  2);
  } catch (const UsageError& error) {
    return report(error, options.json, 2);
  } catch (const std::exception& error) {
    return report(error, options.json, 1);
  }
  if (std::fflush(stdout) != 0) return report(Error("cannot write to standard output"), false, 1);
  return is_well ? 0 : 1;
}

}  // namespace
}  // namespace meshfuse::command

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  // UCX would log to standard output, in the midst of a report.
  if (setenv("UCX_LOG_FILE", "stderr", /*replace=*/0) != 0) return 1;
  return meshfuse::command::dispatch(count, words);
}
