#include "binding.h"

namespace meshfuse::python {
namespace {

using namespace nn;

// A constructor that takes an aggregate's fields.
template <class T, class... Fields>
void construct(T* place, Fields... fields) {
  new (place) T{std::move(fields)...};
}

void bind_specs(nb::module_& module) {
  nb::class_<Heads>(module, "Heads")
      .def("__init__", construct<Heads, int64_t, int64_t, int64_t>, "queries"_a, "keys"_a,
           "width"_a);
  nb::class_<Parallelism>(module, "Parallelism", "The ranks as a mesh (data, kv, share).")
      .def("__init__", construct<Parallelism, int, int, int, bool>, "data"_a = 1, "kv"_a = 1,
           "share"_a = 1, "sequence"_a = false)
      .def_static("of", &Parallelism::of, "ranks"_a, "heads"_a, "data"_a = 1, "sequence"_a = false);
  const Rope rope;
  nb::class_<Rope>(module, "Rope")
      .def("__init__", construct<Rope, double, double, double, double, double>,
           "theta"_a = rope.theta, "factor"_a = rope.factor, "low"_a = rope.low,
           "high"_a = rope.high, "context"_a = rope.context);
  nb::class_<Cache>(module, "Cache")
      .def(
          "__init__",
          [](Cache* place, const AnySize& capacity, const Value& lengths) {
            construct(place, size_of(capacity), lengths);
          },
          "capacity"_a, "lengths"_a);
  nb::class_<AttentionSpec>(module, "AttentionSpec")
      .def("__init__", construct<AttentionSpec, Heads, std::optional<Rope>, bool, bool>, "heads"_a,
           "rope"_a = nb::none(), "has_bias"_a = false, "has_output_bias"_a = false);
  const BlockSpec block{};
  nb::class_<BlockSpec>(module, "BlockSpec")
      .def("__init__",
           construct<BlockSpec, AttentionSpec, int64_t, bool, bool, bool, double, double>,
           "attention"_a, "hidden"_a, "has_rms_norm"_a = block.has_rms_norm,
           "is_gated"_a = block.is_gated, "has_mlp_bias"_a = block.has_mlp_bias,
           "eps"_a = block.eps, "dropout"_a = block.dropout);
  nb::class_<DecoderSpec>(module, "DecoderSpec")
      .def("__init__", construct<DecoderSpec, BlockSpec, int64_t, int64_t, int64_t, int64_t, bool>,
           "block"_a, "layers"_a, "width"_a, "vocabulary"_a, "positions"_a = 0,
           "ties_embeddings"_a = false);
}

}  // namespace

void bind_layers(nb::module_& module) {
  using Linear = Value (Layers::*)(const std::string&, const Value&, int64_t, bool);
  bind_specs(module);
  nb::class_<Layers>(module, "Layers", "Adds tensor-parallel layers to a fusion.")
      .def(
          "__init__",
          [](Layers* place, const Fusion& fusion, const Parallelism& parallelism, nb::handle type,
             const std::optional<Value>& seed) {
            new (place) Layers(fusion, parallelism, type_of(type), seed);
          },
          "fusion"_a, "parallelism"_a, "dtype"_a, "seed"_a = nb::none())
      .def_prop_ro("mesh", &Layers::mesh)
      .def_prop_ro("parameters", &Layers::parameters, nb::rv_policy::copy)
      .def("residual", &Layers::residual)
      .def("by_batch", &Layers::by_batch, "dimensions"_a)
      .def("column_linear", static_cast<Linear>(&Layers::column_linear), "name"_a, "x"_a,
           "features"_a, "has_bias"_a = false)
      .def("row_linear", static_cast<Linear>(&Layers::row_linear), "name"_a, "x"_a, "features"_a,
           "has_bias"_a = false)
      .def("mlp", &Layers::mlp, "name"_a, "x"_a, "hidden"_a, "is_gated"_a = true,
           "has_bias"_a = false)
      .def("attention", &Layers::attention, "name"_a, "x"_a, "spec"_a, "cache"_a = nb::none())
      .def("embedding", &Layers::embedding, "name"_a, "ids"_a, "vocabulary"_a, "width"_a)
      .def("rms_norm", &Layers::rms_norm, "name"_a, "x"_a, "eps"_a)
      .def("layer_norm", &Layers::layer_norm, "name"_a, "x"_a, "eps"_a)
      .def("dropout", &Layers::dropout, "x"_a, "p"_a)
      .def("block", &Layers::block, "name"_a, "x"_a, "spec"_a, "cache"_a = nb::none())
      .def("decoder", &Layers::decoder, "ids"_a, "spec"_a, "cache"_a = nb::none());
  module.def("rope", nn::rope, "x"_a, "positions"_a, "spec"_a);
  module.def("mean_cross_entropy", mean_cross_entropy, "logits"_a, "ids"_a);
  module.def(
      "sample",
      [](const Value& logits, const std::variant<int64_t, Value>& seed, double temperature,
         int64_t top_k, double top_p) {
        return sample(logits, {temperature, top_k, top_p},
                      std::visit([](const auto& own) { return Operand(own); }, seed));
      },
      "logits"_a, "seed"_a, "temperature"_a = 0, "top_k"_a = 0, "top_p"_a = 1);
}

}  // namespace meshfuse::python
