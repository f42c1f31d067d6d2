// Continues prompts with a GPT-2 or Llama checkpoint, tensor-parallel over all ranks.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <format>
#include <print>

#include "../options.h"
#include "tokenizer.h"

namespace {

using namespace meshfuse;
using Rows = std::vector<std::vector<int64_t>>;

struct Options {
  std::string folder, logits_path;
  std::vector<std::string> prompts;
  Rows ids;
  int64_t tokens = 32, seed = 0;
  nn::Sampling sampling;
  bool json = false, ignores_stops = false;
};

class Generator {
 public:
  Generator(const Options& options, const nn::Checkpoint& checkpoint, const Rows& prompts,
            const World& world, DType type)
      : options_(options),
        checkpoint_(checkpoint),
        world_(world),
        type_(type),
        rows_(std::ssize(prompts)) {
    int64_t longest = 0;
    for (const auto& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
    capacity_ = longest + options.tokens - 1;
    if (capacity_ > checkpoint.context()) {
      throw UsageError(std::format("a prompt of {} tokens and {} more do not fit the model's {}",
                                   longest, options.tokens, checkpoint.context()));
    }
    prefill_ = prepare(longest, /*is_first=*/true);
    const Array ids(DType::I64, {rows_, longest});
    const Array lengths(DType::I32, {rows_});
    for (int64_t row = 0; row < rows_; ++row) {
      // Each prompt ends where its row does.
      const int64_t padding = longest - std::ssize(prompts[row]);
      for (int64_t i = 0; i < longest; ++i)
        ids.set(row * longest + i,
                i < padding ? 0 : static_cast<double>(prompts[row][i - padding]));
      lengths.set(row, static_cast<double>(longest - padding));
    }
    const Array seed(DType::I64, {});
    std::memcpy(seed.data(), &options.seed, sizeof options.seed);
    for (const auto& [name, array] : Arrays{{"ids", ids}, {"lengths", lengths}, {"seed", seed}})
      tensors_.emplace(name, shard(array, prefill_->inputs().at(name).layout, world));
    world.agree([&] { load_weights_and_clear_caches(); });
  }

  /// Each row's next id. Only the first call plans and compiles.
  std::vector<int64_t> next() {
    if (decode_) {
      decode_->run();
    } else {
      const Tensors outputs = prefill_->run(tensors_);
      if (!options_.logits_path.empty())
        save_tensors(options_.logits_path, {{"logits", outputs.at("last_logits")}}, world_);
      tensors_.insert_or_assign("ids", outputs.at("next_ids"));
      decode_ = prepare(1, /*is_first=*/false);
      for (const auto& [name, tensor] : tensors_) decode_->bind_input(name, tensor);
    }
    std::vector<int64_t> ids(rows_);
    tensors_.at("ids").read([&](int64_t position, int64_t count, std::byte* elements) {
      std::memcpy(&ids[position], elements, count * sizeof(int64_t));
    });
    return ids;
  }

 private:
  // All that changes from one token to the next stays on the device.
  Plan prepare(int64_t tokens, bool is_first) {
    const nn::DecoderSpec& spec = checkpoint_.spec();
    Fusion fusion;
    nn::Layers layers(fusion, nn::Parallelism::of(world_.size(), spec.block.attention.heads),
                      type_);
    const Value ids = fusion.input("ids", DType::I64, {rows_, tokens});
    const Value lengths = fusion.input("lengths", DType::I32, {rows_});
    const Value seed = fusion.input("seed", DType::I64, {});
    const Value logits = layers.decoder(ids, spec, nn::Cache{capacity_, lengths});
    const Value next = nn::sample(logits, options_.sampling, seed);
    is_first ? fusion.output("next_ids", next, on(layers.mesh(), "[_, _]"))
             : fusion.output_into("next_ids", next, ids);
    if (is_first) fusion.output("last_logits", cast(logits, DType::F32));
    fusion.output_into("next_lengths", lengths + 1, lengths);
    // A step that keeps the streams of neighbouring seeds apart.
    fusion.output_into("next_seed", seed + (int64_t{1} << 32), seed);
    parameters_ = layers.parameters();
    return Program(fusion, world_).prepare();
  }

  void load_weights_and_clear_caches() {
    for (const auto& [name, spec] : prefill_->inputs()) {
      if (parameters_.contains(name)) tensors_.emplace(name, checkpoint_.load(name, spec, world_));
      if (!tensors_.contains(name)) tensors_.emplace(name, Tensor::zeros(world_, spec));
    }
  }

  const Options& options_;
  const nn::Checkpoint& checkpoint_;
  World world_;
  DType type_;
  int64_t rows_, capacity_;
  std::map<std::string, Value> parameters_;
  std::optional<Plan> prefill_, decode_;
  Tensors tensors_;
};

void check_prompts(const Rows& prompts, int64_t vocabulary) {
  if (prompts.empty()) throw UsageError("give at least one --prompt or --ids");
  for (const std::vector<int64_t>& prompt : prompts) {
    if (prompt.empty()) throw UsageError("a prompt has no tokens");
    for (const int64_t id : prompt) {
      if (id < 0 || id >= vocabulary)
        throw UsageError(std::format("id {} is not among the model's {}", id, vocabulary));
    }
  }
}

void generate(const Options& options, const World& world, DType type) {
  const nn::Checkpoint checkpoint(options.folder);
  std::optional<Tokenizer> tokenizer;
  if (!options.prompts.empty()) tokenizer.emplace(options.folder + "/tokenizer.json");
  Rows prompts = options.ids;
  for (const std::string& prompt : options.prompts) prompts.push_back(tokenizer->encode(prompt));
  check_prompts(prompts, checkpoint.spec().vocabulary);

  Generator generator(options, checkpoint, prompts, world, type);
  Rows rows(prompts.size());
  const auto has_ended = [&](const std::vector<int64_t>& row) {
    return std::ssize(row) == options.tokens ||
           (!row.empty() && !options.ignores_stops &&
            std::ranges::count(checkpoint.stops(), row.back()) > 0);
  };
  int64_t steps = 0;
  Counters at_first;
  std::chrono::steady_clock::time_point start;
  while (!std::ranges::all_of(rows, has_ended)) {
    const std::vector<int64_t> ids = generator.next();
    for (size_t row = 0; row < rows.size(); ++row) {
      if (!has_ended(rows[row])) rows[row].push_back(ids[row]);
    }
    if (++steps == 1)
      std::tie(at_first, start) = std::pair(world.counters(), std::chrono::steady_clock::now());
  }
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (world.rank() != 0) return;
  nlohmann::json report = {{"prompts", prompts},
                           {"ids", rows},
                           {"milliseconds_per_token",
                            time.count() / static_cast<double>(std::max<int64_t>(steps - 1, 1))},
                           {"later_compiles", world.counters().compiles - at_first.compiles},
                           {"replays", world.counters().replays}};
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::string text = tokenizer
                                 ? tokenizer->decode(prompts[row]) + tokenizer->decode(rows[row])
                                 : nlohmann::json(rows[row]).dump();
    report["texts"].push_back(text);
    if (!options.json) std::println("{}{}", row > 0 ? "---\n" : "", text);
  }
  if (options.json)
    std::println("{}", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  Options options;
  CLI::App app("Continues prompts with a GPT-2 or Llama checkpoint.", "generate");
  app.add_option("folder", options.folder, "A Hugging Face model")
      ->required()
      ->check(CLI::ExistingDirectory);
  auto* const texts = app.add_option("--prompt", options.prompts, "One row's text; may be repeated")
                          ->allow_extra_args(false);
  app.add_option("--ids", options.ids, "One row as token ids; may be repeated")
      ->delimiter(',')
      ->excludes(texts);
  app.add_option("--tokens", options.tokens, "The most tokens to add")
      ->check(CLI::Range(1, INT32_MAX));
  app.add_option("--temperature", options.sampling.temperature, "0 is greedy");
  auto* const temperature = app.get_option("--temperature");
  app.add_option("--top-k", options.sampling.top_k, "Draws among so many")->needs(temperature);
  app.add_option("--top-p", options.sampling.top_p,
                 "Draws among the fewest that make up this chance")
      ->needs(temperature);
  app.add_option("--seed", options.seed);
  app.add_flag("--ignore-stops", options.ignores_stops, "Goes on after the end of a text");
  app.add_option("--logits", options.logits_path,
                 "Saves those of each prompt's last token, as safetensors");
  app.add_flag("--json", options.json);
  return run_example(app, count, words,
                     [&](const World& world, DType type) { generate(options, world, type); });
}
