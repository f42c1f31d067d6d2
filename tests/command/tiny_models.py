"""Tiny checkpoints as transformers saves them, and their logits by plain loops."""

import json
import math
import random
import struct

WIDTH, HIDDEN, VOCABULARY, LAYERS = 12, 10, 23, 2
LLAMA = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 4,
    "num_hidden_layers": LAYERS,
    "vocab_size": VOCABULARY,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "rope_scaling": None,
}
GPT2 = {
    "model_type": "gpt2",
    "n_embd": WIDTH,
    "n_inner": HIDDEN,
    "n_head": 3,
    "n_layer": LAYERS,
    "n_positions": 16,
    "vocab_size": VOCABULARY,
}


def shapes_of(config):
    if config is GPT2:
        shapes = {"wte.weight": [VOCABULARY, WIDTH], "wpe.weight": [16, WIDTH]}
        layers = {"ln_f": [WIDTH]}
        for i in range(LAYERS):
            layers |= {
                f"h.{i}.ln_1": [WIDTH],
                f"h.{i}.ln_2": [WIDTH],
                f"h.{i}.attn.c_attn": [WIDTH, 3 * WIDTH],
                f"h.{i}.attn.c_proj": [WIDTH, WIDTH],
                f"h.{i}.mlp.c_fc": [WIDTH, HIDDEN],
                f"h.{i}.mlp.c_proj": [HIDDEN, WIDTH],
            }
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return shapes
    table = [VOCABULARY, WIDTH]
    layers = {"model.embed_tokens": table, "lm_head": table, "model.norm": [WIDTH]}
    for i in range(LAYERS):
        for name, shape in {
            "input_layernorm": [WIDTH],
            "post_attention_layernorm": [WIDTH],
            "self_attn.q_proj": [24, WIDTH],
            "self_attn.k_proj": [12, WIDTH],
            "self_attn.v_proj": [12, WIDTH],
            "self_attn.o_proj": [WIDTH, 24],
            "mlp.gate_proj": [HIDDEN, WIDTH],
            "mlp.up_proj": [HIDDEN, WIDTH],
            "mlp.down_proj": [WIDTH, HIDDEN],
        }.items():
            layers[f"model.layers.{i}.{name}"] = shape
    return {f"{name}.weight": shape for name, shape in layers.items()}


def save(config, folder):
    """Writes f16 weights in two files, and returns them as lists."""
    dice = random.Random(1)
    folder.mkdir()
    weights, places = {}, {}
    for part in range(2):
        header, data = {}, b""
        for name, shape in list(shapes_of(config).items())[part::2]:
            flat = [dice.randint(-64, 64) / 64 for _ in range(math.prod(shape))]
            rows = [flat[i : i + shape[-1]] for i in range(0, len(flat), shape[-1])]
            weights[name], places[name] = rows if len(shape) > 1 else flat, f"{part}.safetensors"
            ends = [len(data), len(data) + 2 * len(flat)]
            header[name] = {"dtype": "F16", "shape": shape, "data_offsets": ends}
            data += struct.pack(f"<{len(flat)}e", *flat)
        text = json.dumps(header).encode()
        (folder / f"{part}.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(config))
    return weights


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def plus(a, b):
    return [x + y for x, y in zip(a, b, strict=True)]


def normalized(x, weight):
    scale = 1 / math.sqrt(dot(x, x) / len(x) + 1e-5)
    return [value * scale * factor for value, factor in zip(x, weight, strict=True)]


def in_heads(x, turn=None):
    heads = [x[i : i + 4] for i in range(0, len(x), 4)]
    if turn is None:
        return heads
    turns = [math.e ** (1j * turn / 10**i) for i in (0, 1)]
    pairs = [[complex(h[i], h[i + 2]) * turns[i] for i in (0, 1)] for h in heads]
    return [[a.real, b.real, a.imag, b.imag] for a, b in pairs]


def attend(queries, seen):
    result = []
    for head, query in enumerate(queries):
        own = head * len(seen[0][0]) // len(queries)
        weights = [math.exp(dot(query, keys[own]) / 2) for keys, _ in seen]
        for i in range(4):
            result.append(dot(weights, [values[own][i] for _, values in seen]) / sum(weights))
    return result


def llama_logits(w, ids):
    def linear(name, x):
        return [dot(row, x) for row in w[f"{name}.weight"]]

    seen = [[] for _ in range(LAYERS)]
    for position, token in enumerate(ids):
        x = w["model.embed_tokens.weight"][token]
        for i in range(LAYERS):
            at = f"model.layers.{i}."
            n = normalized(x, w[at + "input_layernorm.weight"])
            q, k, v = (linear(f"{at}self_attn.{letter}_proj", n) for letter in "qkv")
            seen[i].append((in_heads(k, position), in_heads(v)))
            x = plus(x, linear(at + "self_attn.o_proj", attend(in_heads(q, position), seen[i])))
            n = normalized(x, w[at + "post_attention_layernorm.weight"])
            pairs = zip(linear(at + "mlp.gate_proj", n), linear(at + "mlp.up_proj", n), strict=True)
            hidden = [g / (1 + math.exp(-g)) * u for g, u in pairs]
            x = plus(x, linear(at + "mlp.down_proj", hidden))
    return linear("lm_head", normalized(x, w["model.norm.weight"]))


def gpt2_logits(w, ids):
    def linear(name, x):
        return plus([dot(c, x) for c in zip(*w[f"{name}.weight"], strict=True)], w[f"{name}.bias"])

    def norm(name, x):
        centred = [value - sum(x) / len(x) for value in x]
        return plus(normalized(centred, w[f"{name}.weight"]), w[f"{name}.bias"])

    def gelu(x):
        return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    seen = [[] for _ in range(LAYERS)]
    for position, token in enumerate(ids):
        x = plus(w["wte.weight"][token], w["wpe.weight"][position])
        for i in range(LAYERS):
            heads = in_heads(linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x)))
            seen[i].append((heads[3:6], heads[6:]))
            x = plus(x, linear(f"h.{i}.attn.c_proj", attend(heads[:3], seen[i])))
            hidden = linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))
            x = plus(x, linear(f"h.{i}.mlp.c_proj", [gelu(value) for value in hidden]))
    return [dot(row, norm("ln_f", x)) for row in w["wte.weight"]]
