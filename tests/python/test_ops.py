"""Every op, and its gradient, against PyTorch or NumPy."""

import math

import meshfuse as mf
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, drawn

A, B = drawn(5, 12), drawn(5, 12, seed=1)
POSITIVE = A.abs() + 0.5
ROW, BIAS = drawn(12, seed=2), drawn(12, seed=3)
WHOLE, SHIFT = drawn(5, 12, dtype=torch.int32) - 2, drawn(12, dtype=torch.int32, seed=1)
COMPLEX = drawn(5, 12, dtype=torch.complex64)
IDS, GRID_IDS = drawn(7, dtype=torch.int64), drawn(3, 12, dtype=torch.int64)
Q, K, V = drawn(2, 4, 6, 8), drawn(2, 2, 6, 8, seed=1), drawn(2, 2, 6, 8, seed=2)
UNLIKE = {
    "floordiv": torch.floor_divide,
    "mod": torch.remainder,
    "copy": torch.clone,
    "silu": F.silu,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
}


def alike(names, *inputs):
    return {
        name: (getattr(mf, name), UNLIKE.get(name) or getattr(torch, name), inputs)
        for name in names.split()
    }


RIMMED = mf.on(mf.Mesh({"x": 1}), "[x, _] halo(1, 0)")


def along(name, theirs, *arguments, x=A):
    return {name: (lambda a: getattr(mf, name)(a, *arguments), theirs, [x])}


CASES = {
    **alike("neg abs exp sin cos tanh erf sigmoid silu copy", A),
    **alike("log sqrt rsqrt", POSITIVE),
    **alike("add sub mul div maximum minimum complex lt le gt ge", A, ROW),
    **alike("pow", POSITIVE, B),
    **alike("eq ne bitwise_and bitwise_or bitwise_xor left_shift right_shift", WHOLE, SHIFT),
    **alike("logical_and logical_or logical_xor", WHOLE, SHIFT),
    **alike("floordiv mod", WHOLE, SHIFT + 1),
    **alike("bitwise_not logical_not", WHOLE),
    **alike("real imag conj", COMPLEX),
    **alike("where", A > 0, A, ROW),
    **alike("matmul", Q, drawn(8, 3)),
    **along("cast", lambda a: a.bfloat16(), torch.bfloat16),
    **along("gelu", lambda a: F.gelu(a, approximate="tanh"), True),
    **along("transpose", lambda a: a.transpose(1, -1), 1, -1, x=Q),
    **along("permute", lambda a: a.permute(2, 0, 3, 1), [2, 0, 3, 1], x=Q),
    **along("reshape", lambda a: a.reshape(4, -1), [4, -1]),
    **along("broadcast_to", lambda a: a.expand(3, 5, 12), [3, 5, 12]),
    **along("slice", lambda a: a[:, 1:99:3], 1, 1, 99, 3),
    **along("pad", lambda a: F.pad(a, (2, -1), value=1.5), 1, 2, -1, 1.5),
    **along("flip", lambda a: a.flip(0), 0),
    **along("roll", lambda a: a.roll(-5, 1), 1, -5),
    "update_halo": (lambda a: mf.update_halo((a + 1).pin(RIMMED), [0]), lambda a: a + 1, [WHOLE]),
    **along("sum", lambda a: a.sum((0, 2), keepdim=True), [0, 2], True, x=Q),
    **along("mean", lambda a: a.mean(1), 1),
    **along("prod", lambda a: a.prod(0), [0]),
    **along("max", lambda a: a.amax(1), [1]),
    **along("min", lambda a: a.amin(0), [0]),
    **along("var", lambda a: a.var(1, correction=1), [1], False, 1),
    **along("argmax", lambda a: a.argmax(1), 1),
    **along("argmin", lambda a: a.argmin(0), 0),
    **along("topk", lambda a: a.topk(3).values, 1, 3),
    **along("argtopk", lambda a: a.topk(3).indices, 1, 3),
    **along("cumsum", lambda a: a.cumsum(1), 1),
    **along("softmax", lambda a: a.softmax(0), 0),
    **along("log_softmax", lambda a: a.log_softmax(1), 1),
    **along("fft", lambda a: torch.fft.fft(a, dim=0), 0, x=COMPLEX),
    **along("ifft", lambda a: torch.fft.ifft(a, dim=1), 1, x=COMPLEX),
    **along("rfft", lambda a: torch.fft.rfft(a, dim=1), 1),
    **along("irfft", lambda a: torch.fft.irfft(a, 23), 1, 23, x=COMPLEX),
    "cat": (lambda a, b: mf.cat([a, b, a], 1), lambda a, b: torch.cat([a, b, a], 1), [A, B]),
    "linear": (mf.linear, F.linear, [A, drawn(12, 12), BIAS]),
    "rms_norm": (
        lambda a, w: mf.rms_norm(a, w, 1e-3),
        lambda a, w: F.rms_norm(a, [12], w, 1e-3),
        [A, ROW],
    ),
    "layer_norm": (
        lambda a, w, b: mf.layer_norm(a, w, b, eps=1e-3),
        lambda a, w, b: F.layer_norm(a, [12], w, b, 1e-3),
        [A, ROW, BIAS],
    ),
    "cross_entropy": (
        mf.cross_entropy,
        lambda a, i: F.cross_entropy(a, i, reduction="none"),
        [A, IDS[:5]],
    ),
    "index_select": (lambda a, i: mf.index_select(a, 0, i), lambda a, i: a[i], [A, IDS]),
    "gather": (lambda a, i: mf.gather(a, 0, i), lambda a, i: a.gather(0, i), [A, GRID_IDS]),
    "index_add": (
        lambda a, i, b: mf.index_add(a, 0, i, b),
        lambda a, i, b: a.index_add(0, i, b),
        [A, IDS, drawn(7, 12)],
    ),
    "segment_sum": (
        lambda b, i: mf.segment_sum(b, 0, i, 6),
        lambda b, i: b.new_zeros(6, 12).index_add(0, i, b),
        [drawn(7, 12), IDS],
    ),
    "index_put": (
        lambda a, i, b: mf.index_put(a, [i], b),
        lambda a, i, b: a.index_put([i], b),
        [A, torch.tensor([3, 0], device=DEVICE), B[:2]],
    ),
    "update_slice": (
        lambda a, b: mf.update_slice(a, b, 1, 4),
        lambda a, b: a.slice_scatter(b, 1, 4, 7),
        [A, B[:, :3]],
    ),
    "attention": (
        lambda q, k, v: mf.attention(q, k, v, causal=True),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        [Q, K, V],
    ),
    "full": (lambda a: a * mf.full(a.fusion, [12], 2.5, "f32"), lambda a: a * 2.5, [A]),
    "iota": (
        lambda a: mf.iota(a.fusion, a.shape, 1, np.int16),
        lambda a: torch.arange(12, dtype=torch.int16).to(DEVICE).expand(5, 12),
        [A],
    ),
    "grad": (lambda a: mf.grad((a * a * a).sum([0, 1]), a), lambda a: 3 * a * a, [A]),
}
RANDOM = {"uniform", "normal", "random_bits", "dropout"}


def test_no_op_is_left_out():
    # The gradient of attention prints as attention_grad.
    assert set(mf.op_names()) == {*CASES, *RANDOM, "attention_grad"}


@pytest.mark.parametrize("name", CASES)
def test_op_and_its_gradient(name):
    ours, theirs, inputs = CASES[name]
    results = []
    for function in (mf.fuse(ours), theirs):
        leaves = [x.clone().requires_grad_(x.is_floating_point() or x.is_complex()) for x in inputs]
        y = function(*leaves)
        if y.requires_grad:
            y.backward(drawn(*y.shape, dtype=y.dtype, seed=9))
        results.append([y.detach(), *(x.grad for x in leaves)])
    torch.testing.assert_close(*results, rtol=2e-5, atol=2e-5)


def philox(counter, seed):
    """Philox 4x32-10, from its definition."""
    words, key = [counter, 0, 0, 0], [seed, 0]
    for _ in range(10):
        first, second = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [
            second >> 32 ^ words[1] ^ key[0],
            second % 2**32,
            first >> 32 ^ words[3] ^ key[1],
            first % 2**32,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words


def test_random_ops():
    count = 1 << 16

    @mf.fuse(scalars=["seed"])
    def draw(ones, seed):
        given = ones.fusion, [count], seed
        return (
            mf.random_bits(*given),
            mf.uniform(*given, "f32"),
            mf.normal(*given, "f32"),
            mf.dropout(ones, 0.25, seed),
        )

    bits, uniform, normal, kept = (x.cpu() for x in draw(torch.ones(count, device=DEVICE), 7))
    assert bits[:8].numpy().view(np.uint32).tolist() == philox(0, 7) + philox(1, 7)
    # Kolmogorov's statistic, which chance exceeds once in a million.
    steps = torch.arange(count) / count
    for spread in (uniform, torch.special.ndtr(normal)):
        assert (spread.sort().values - steps).abs().max() < 2.7 / math.sqrt(count)
    assert kept.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    "expression",
    [
        "2 - a * 1j + b / np.float32(4)",
        "-abs(a) ** 2 @ b.T",
        "(a > 0) & ~(b <= 0.5) | (a == b)",
        "3 % (a * a + 1) // 0.25",
        "a[1:, None, ::2]",
        "a[..., -1]",
        "a[::-2, 9:2:-3]",
        "a[:, i]",
        "a[2]",
    ],
)
def test_operators_are_numpys(expression):
    def function(a, b, i):
        return eval(expression, {"np": np}, {"a": a, "b": b, "i": i})

    inputs = [x.cpu().numpy() for x in (A, B, IDS)]
    result, expected = mf.fuse(function)(*inputs), function(*inputs)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
