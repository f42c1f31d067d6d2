"""The ops that workloads use, in meshfuse, PyTorch and JAX. Operators and slices are the same."""

import os
from collections.abc import Sequence
from typing import Any

os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import meshfuse as mf
import torch
from torch.nn import functional

TYPES = {
    "i8": torch.int8,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "i32": torch.int32,
    "f64": torch.float64,
    "i64": torch.int64,
}


class Meshfuse:
    tanh, silu, maximum, cast = mf.tanh, mf.silu, mf.maximum, mf.cast
    permute, reshape, cat, pad = mf.permute, mf.reshape, mf.cat, mf.pad
    flip, roll, take, argmax = mf.flip, mf.roll, mf.index_select, mf.argmax
    sum, mean, max, softmax = mf.sum, mf.mean, mf.max, mf.softmax
    rms_norm, layer_norm = mf.rms_norm, mf.layer_norm
    gelu = staticmethod(lambda x: mf.gelu(x, True))


class Torch:
    tanh, silu, maximum = torch.tanh, functional.silu, torch.clamp_min
    permute, reshape, cat = torch.permute, torch.reshape, torch.cat
    take, argmax = torch.index_select, torch.argmax
    sum, mean, max, softmax = torch.sum, torch.mean, torch.amax, torch.softmax
    cast = staticmethod(lambda x, element: x.to(TYPES[element]))
    flip = staticmethod(lambda x, dim: x.flip(dim))
    roll = staticmethod(lambda x, dim, shift: x.roll(shift, dim))
    gelu = staticmethod(lambda x: functional.gelu(x, approximate="tanh"))
    rms_norm = staticmethod(lambda x, w, eps: torch.rms_norm(x, w.shape, w, eps))
    layer_norm = staticmethod(lambda x, w, b, eps: torch.layer_norm(x, w.shape, w, b, eps))

    @staticmethod
    def pad(x: Any, dim: int, before: int, after: int) -> Any:
        return functional.pad(x, (0, 0) * (x.ndim - 1 - dim) + (before, after))


class Jax:
    tanh, silu, maximum = map(staticmethod, (jnp.tanh, jax.nn.silu, jnp.maximum))
    permute, reshape, cat = map(staticmethod, (jnp.transpose, jnp.reshape, jnp.concatenate))
    flip, argmax, softmax = map(staticmethod, (jnp.flip, jnp.argmax, jax.nn.softmax))
    gelu = staticmethod(jax.nn.gelu)
    sum = staticmethod(lambda x, dims, keeps=False: x.sum(dims, keepdims=keeps))
    mean = staticmethod(lambda x, dims, keeps=False: x.mean(dims, keepdims=keeps))
    max = staticmethod(lambda x, dims, keeps=False: x.max(dims, keepdims=keeps))
    cast = staticmethod(lambda x, element: x.astype(str(TYPES[element]).removeprefix("torch.")))
    roll = staticmethod(lambda x, dim, shift: jnp.roll(x, shift, dim))
    take = staticmethod(lambda x, dim, ids: jnp.take(x, ids, dim, mode="clip"))
    layer_norm = staticmethod(lambda x, w, b, eps: jax.nn.standardize(x, -1, epsilon=eps) * w + b)

    @staticmethod
    def rms_norm(x: Any, w: Any, eps: float) -> Any:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * w

    @staticmethod
    def pad(x: Any, dim: int, before: int, after: int) -> Any:
        widths: Sequence[tuple[int, int]] = [
            (before, after) if k == dim else (0, 0) for k in range(x.ndim)
        ]
        return jnp.pad(x, widths)
