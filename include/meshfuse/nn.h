#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "meshfuse/fusion.h"
#include "meshfuse/tensor_file.h"

// Transformer layers. They pin layouts, and propagation finds the collectives.
namespace meshfuse::nn {

struct Heads {
  int64_t queries, keys, width;
};

/// The ranks as a mesh (data, kv, share). Tensors are split over kv and share together, but key and
/// value heads only over kv.
struct Parallelism {
  int data = 1, kv = 1, share = 1;
  /// Whether norms, dropout and residuals work on a rank's part of the tokens.
  bool sequence = false;

  /// The kv and share that leave the fewest query heads on any rank.
  static Parallelism of(int ranks, const Heads& heads, int data = 1, bool sequence = false);
};

/// Rotary positions, which pair each element with the one half a head away.
struct Rope {
  double theta = 10000;
  /// Llama 3's scaling: waves longer than `context / low` are slowed by `factor`, and those shorter
  /// than `context / high` are not.
  double factor = 1, low = 1, high = 4, context = 8192;
};

/// A cache of keys and values for each attention layer, as the input NAME_keys and NAME_values.
struct Cache {
  Size capacity;
  /// Each row's count of tokens, with those of this call, which are the row's last. Where a row
  /// has fewer than the call, the first are padding.
  Value lengths;
};

struct AttentionSpec {
  Heads heads;
  std::optional<Rope> rope{};
  /// For q, k and v, and for the output.
  bool has_bias = false, has_output_bias = false;
};

struct BlockSpec {
  AttentionSpec attention;
  int64_t hidden;
  /// Llama's block has RMS norms and a gated MLP. GPT-2's has layer norms and GELU.
  bool has_rms_norm = true, is_gated = true, has_mlp_bias = false;
  double eps = 1e-5, dropout = 0;
};

struct DecoderSpec {
  BlockSpec block;
  int64_t layers, width, vocabulary;
  /// Rows in a table of learned positions, if there is one.
  int64_t positions = 0;
  bool ties_embeddings = false;
};

/// Adds layers to a fusion. Activations are [batch, tokens, features]. A layer's parameters become
/// inputs NAME_weight and NAME_bias, and layers of one name share them.
class Layers {
 public:
  /// `type` is that of parameters and activations. Dropout needs a `seed`, and is off without one.
  Layers(Fusion fusion, const Parallelism& parallelism, DType type, std::optional<Value> seed = {});

  const Mesh& mesh() const { return mesh_; }
  /// Of activations between layers.
  Layout residual() const;
  /// Of a tensor with that many dimensions, whose first is the batch.
  Layout by_batch(int dimensions) const;
  const std::map<std::string, Value>& parameters() const { return parameters_; }

  /// Its features are split.
  Value column_linear(const std::string& name, const Value& x, int64_t features,
                      bool has_bias = false);
  /// Takes split features, and gives the residual's layout.
  Value row_linear(const std::string& name, const Value& x, int64_t features,
                   bool has_bias = false);
  /// down(silu(gate(x)) * up(x)), or without the gate down(gelu(up(x))) with GELU's tanh form.
  Value mlp(const std::string& name, const Value& x, int64_t hidden, bool is_gated = true,
            bool has_bias = false);
  /// Causal. It updates the cache in place.
  Value attention(const std::string& name, const Value& x, const AttentionSpec& spec,
                  const std::optional<Cache>& cache = {});
  /// Its table is split by rows, so a column_linear of its name gives tied logits.
  Value embedding(const std::string& name, const Value& ids, int64_t vocabulary, int64_t width);
  Value rms_norm(const std::string& name, const Value& x, double eps);
  Value layer_norm(const std::string& name, const Value& x, double eps);
  /// Each call draws other numbers.
  Value dropout(const Value& x, double p);
  Value block(const std::string& name, const Value& x, const BlockSpec& spec,
              const std::optional<Cache>& cache = {});
  /// From ids [batch, tokens] to logits split by vocabulary: with a cache, only the last token's.
  Value decoder(const Value& ids, const DecoderSpec& spec, const std::optional<Cache>& cache = {});

 private:
  using Splits = std::vector<Split>;

  Layout layout(std::vector<Splits> splits) const;
  Splits over_heads(const Heads& heads, bool are_queries) const;
  Value parameter(const std::string& name, const std::vector<Size>& shape,
                  const std::vector<Splits>& splits);
  Value column_linear(const std::string& name, const Value& x, int64_t features, bool has_bias,
                      const Splits& splits);
  Value row_linear(const std::string& name, const Value& x, int64_t features, bool has_bias,
                   const Splits& splits);
  Value norm(const std::string& name, const Value& x, const BlockSpec& spec);
  Value positions(const Size& tokens, const std::optional<Cache>& cache) const;
  Value cached(const std::string& name, const Value& heads, const Cache& cache,
               const Splits& splits);

  Fusion fusion_;
  Parallelism parallelism_;
  Mesh mesh_;
  DType type_;
  std::optional<Value> seed_;
  int64_t dropouts_ = 0;
  std::map<std::string, Value> parameters_;
};

/// `x` is [batch, tokens, heads, width], and `positions` broadcasts to [batch, tokens].
Value rope(const Value& x, const Value& positions, const Rope& spec);

/// The mean over all rows, in f32.
Value mean_cross_entropy(const Value& logits, const Value& ids);

struct Sampling {
  /// With 0, the largest logit is taken.
  double temperature = 0;
  /// Draws among the `top_k` largest, if that is not 0, and of those the fewest that make up
  /// `top_p`.
  int64_t top_k = 0;
  double top_p = 1;
};

/// An id for each row of `logits`, the same on any mesh.
Value sample(const Value& logits, const Sampling& sampling, const Operand& seed);

/// A Hugging Face folder with a model of the GPT-2 or Llama family.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& folder);

  const DecoderSpec& spec() const { return spec_; }
  /// The most tokens in a row that the model is made for.
  int64_t context() const { return context_; }
  /// The ids that end a text.
  const std::vector<int64_t>& stops() const { return stops_; }

  /// This rank's share of one of `Layers::decoder`'s parameters. No communication.
  Tensor load(const std::string& parameter, const TensorSpec& spec, const World& world) const;

 private:
  TensorFile weights_;
  DecoderSpec spec_{};
  bool is_gpt2_ = false;
  int64_t context_ = 0;
  std::vector<int64_t> stops_;
};

}  // namespace meshfuse::nn
