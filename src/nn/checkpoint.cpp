// How Hugging Face's transformers describes and names the parts of its models.

#include <format>
#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>

#include "meshfuse/error.h"
#include "meshfuse/nn.h"

namespace meshfuse::nn {
namespace {

using Json = nlohmann::json;

// Throws unless a setting that the layers lack is absent, null or has its plain value.
void expect(const Json& config, const char* key, const Json& plain) {
  if (config.contains(key) && !config[key].is_null() && config[key] != plain)
    throw UsageError(
        std::format("{} is {}, and only {} is supported", key, config[key].dump(), plain.dump()));
}

template <class T>
T setting(const Json& config, const char* key, const T& otherwise) {
  return config.contains(key) && !config[key].is_null() ? config[key].get<T>() : otherwise;
}

int64_t count(const Json& config, const char* key, int64_t otherwise = 0) {
  const int64_t number = setting(config, key, otherwise);
  if (number < 1 || number > INT32_MAX)
    throw UsageError(std::format("{} is missing, or no count", key));
  return number;
}

DecoderSpec read_gpt2(const Json& config) {
  expect(config, "activation_function", "gelu_new");
  expect(config, "scale_attn_weights", true);
  expect(config, "scale_attn_by_inverse_layer_idx", false);
  const int64_t width = count(config, "n_embd");
  const int64_t heads = count(config, "n_head");
  return {.block = {.attention = {{heads, heads, width / heads}, std::nullopt, true, true},
                    .hidden = count(config, "n_inner", 4 * width),
                    .has_rms_norm = false,
                    .is_gated = false,
                    .has_mlp_bias = true,
                    .eps = setting(config, "layer_norm_epsilon", 1e-5)},
          .layers = count(config, "n_layer"),
          .width = width,
          .vocabulary = count(config, "vocab_size"),
          .positions = count(config, "n_positions"),
          .ties_embeddings = setting(config, "tie_word_embeddings", true)};
}

Rope read_rope(const Json& config) {
  const Json own =
      setting(config, "rope_parameters", setting(config, "rope_scaling", Json::object()));
  const double theta = setting(own, "rope_theta", setting(config, "rope_theta", 10000.0));
  if (setting<std::string>(own, "rope_type", "") == "llama3") {
    return {theta, own.at("factor"), own.at("low_freq_factor"), own.at("high_freq_factor"),
            own.at("original_max_position_embeddings")};
  }
  expect(own, "rope_type", "default");
  expect(own, "type", "default");
  return {theta};
}

DecoderSpec read_llama(const Json& config) {
  expect(config, "model_type", "llama");
  expect(config, "hidden_act", "silu");
  const int64_t width = count(config, "hidden_size");
  const int64_t heads = count(config, "num_attention_heads");
  const bool has_bias = setting(config, "attention_bias", false);
  return {.block = {.attention = {{heads, count(config, "num_key_value_heads", heads),
                                   count(config, "head_dim", width / heads)},
                                  read_rope(config),
                                  has_bias,
                                  has_bias},
                    .hidden = count(config, "intermediate_size"),
                    .has_mlp_bias = setting(config, "mlp_bias", false),
                    .eps = setting(config, "rms_norm_eps", 1e-6)},
          .layers = count(config, "num_hidden_layers"),
          .width = width,
          .vocabulary = count(config, "vocab_size"),
          .ties_embeddings = setting(config, "tie_word_embeddings", false)};
}

void read_json(const std::string& path, const std::function<void(const Json&)>& use) try {
  std::ifstream file(path);
  if (!file) throw UsageError("cannot open it");
  use(Json::parse(file));
} catch (const std::exception& error) {
  throw UsageError(std::format("{}: {}", path, error.what()));
}

struct Names {
  std::regex own;
  std::string gpt2, llama;
};

const std::vector<Names>& layer_names() {
  static const std::vector<Names> names = {
      {std::regex("embedding"), "wte", "embed_tokens"},
      {std::regex("positions"), "wpe", ""},
      {std::regex("norm"), "ln_f", "norm"},
      {std::regex("logits"), "lm_head", "lm_head"},
      {std::regex(R"(block(\d+)_attention_norm)"), "h.$1.ln_1", "layers.$1.input_layernorm"},
      {std::regex(R"(block(\d+)_mlp_norm)"), "h.$1.ln_2", "layers.$1.post_attention_layernorm"},
      {std::regex(R"(block(\d+)_attention_o)"), "h.$1.attn.c_proj", "layers.$1.self_attn.o_proj"},
      {std::regex(R"(block(\d+)_attention_([qkv]))"), "h.$1.attn.c_attn",
       "layers.$1.self_attn.$2_proj"},
      {std::regex(R"(block(\d+)_mlp_down)"), "h.$1.mlp.c_proj", "layers.$1.mlp.down_proj"},
      {std::regex(R"(block(\d+)_mlp_(up|gate))"), "h.$1.mlp.c_fc", "layers.$1.mlp.$2_proj"}};
  return names;
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder) : weights_(folder) {
  const auto read_stops = [&](const Json& config) {
    // A number is a list of itself.
    for (const Json& stop : setting(config, "eos_token_id", Json::array())) stops_.push_back(stop);
  };
  read_json(folder + "/config.json", [&](const Json& config) {
    is_gpt2_ = config.at("model_type") == "gpt2";
    spec_ = is_gpt2_ ? read_gpt2(config) : read_llama(config);
    context_ = is_gpt2_ ? spec_.positions : count(config, "max_position_embeddings", 2048);
    read_stops(config);
  });
  if (const std::string path = folder + "/generation_config.json"; std::ifstream(path))
    read_json(path, read_stops);
}

Tensor Checkpoint::load(const std::string& parameter, const TensorSpec& spec,
                        const World& world) const {
  const size_t last = parameter.rfind('_');
  const std::string layer = parameter.substr(0, last);
  std::smatch match;
  for (const Names& names : layer_names()) {
    if (!std::regex_match(layer, match, names.own)) continue;
    std::string name =
        match.format(is_gpt2_ ? names.gpt2 : names.llama) + "." + parameter.substr(last + 1);
    const std::string prefixed = (is_gpt2_ ? "transformer." : "model.") + name;
    if (weights_.entries().contains(prefixed)) name = prefixed;
    // GPT-2's blocks have their weights as [in, out], and q, k and v side by side.
    TensorFile::Part part = {.is_transposed = is_gpt2_ && match.size() > 1};
    if (names.gpt2.ends_with("c_attn") && is_gpt2_) {
      part.count = 3;
      part.index = static_cast<int64_t>(std::string_view("qkv").find(layer.back()));
    }
    return weights_.load_part(name, part, spec, world);
  }
  throw UsageError(std::format("{} is no parameter of a decoder", parameter));
}

}  // namespace meshfuse::nn
