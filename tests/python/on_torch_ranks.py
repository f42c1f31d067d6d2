"""DTensors and layers on four processes, against PyTorch on whole tensors."""

import itertools
import math

import meshfuse as mf
import meshfuse.nn
import torch
import torch.distributed as dist
import torch.nn.functional as F
from meshfuse import dtensors
from support import DEVICE, drawn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

close = torch.testing.assert_close


def share_of(whole, mesh, placements):
    """By the placements' definitions. Addends are unequal, and exact."""
    for size, place, placement in zip(mesh.shape, mesh.get_coordinate(), placements, strict=True):
        if placement.is_shard():
            block = math.ceil(whole.shape[placement.dim] / size)
            whole = whole.movedim(placement.dim, 0)[place * block :][:block].movedim(
                0, placement.dim
            )
        elif placement.is_partial():
            whole = whole * (size if place == 0 else -1)
    return whole


def spread(whole, mesh, placements):
    share = share_of(whole, mesh, placements).clone()
    return DTensor.from_local(share, mesh, placements, shape=whole.shape, stride=whole.stride())


def expect(tensor, whole, placements):
    assert tuple(tensor.placements) == tuple(placements), tensor.placements
    assert tensor.shape == whole.shape
    close(tensor.to_local(), share_of(whole, tensor.device_mesh, placements), rtol=1e-4, atol=1e-4)


def redistributes(mesh):
    whole = torch.arange(35.0, device=DEVICE).view(5, 7)
    kinds = [Shard(0), Shard(1), Replicate()]
    pairs = itertools.product(
        itertools.product([*kinds, Partial()], repeat=2), itertools.product(kinds, repeat=2)
    )
    for source, target in itertools.islice(pairs, 0, None, 1 if DEVICE == "cpu" else 13):
        expect(mf.redistribute(spread(whole, mesh, source), mesh, target), whole, target)
    line = init_device_mesh(DEVICE, (4,))
    expect(mf.redistribute(spread(whole, mesh, kinds[:2]), line, [Shard(1)]), whole, [Shard(1)])
    addends = mf.redistribute(spread(whole, line, [Shard(0)]), placements=[Partial()])
    expect(mf.redistribute(addends, placements=[Replicate()]), whole, [Replicate()])
    a = spread(whole, line, [Shard(0)]).requires_grad_()
    mf.redistribute(a, placements=[Shard(1)]).backward(spread(2 * whole, line, [Replicate()]))
    expect(a.grad, 2 * whole, [Shard(0)])
    # Its splits become cyclic, which no DTensor is.
    expect(
        mf.fuse(lambda a: a.reshape([-1]))(spread(whole, line, [Shard(1)])),
        whole.view(-1),
        [Shard(0)],
    )


def trains_an_mlp(mesh, placements):
    def mlp(ops, x, up, down, bias):
        return x + ops.linear(ops.gelu(ops.linear(x, up)), down, bias)

    wholes = [
        drawn(*shape, seed=k).requires_grad_()
        for k, shape in enumerate([(6, 8), (10, 8), (8, 10), (8,)])
    ]
    parts = [
        spread(w.detach(), mesh, p).requires_grad_()
        for w, p in zip(wholes, placements, strict=False)
    ]
    parts.append(wholes[3].detach().clone().requires_grad_())
    y, expected = mf.fuse(lambda x, *rest: mlp(mf, x, *rest).pin(x.layout))(*parts), mlp(F, *wholes)
    expect(y, expected, placements[0])
    y.backward(spread(drawn(6, 8), mesh, placements[0]))
    expected.backward(drawn(6, 8))
    for part, whole, own in zip(parts, wholes, placements, strict=False):
        expect(part.grad, whole.grad, own)
    close(parts[3].grad, wholes[3].grad, rtol=1e-4, atol=1e-4)


def llama_block(w, x):
    def heads(name, count):
        return F.linear(h, w[f"b_attention_{name}_weight"]).view(2, 6, count, 4).transpose(1, 2)

    h = F.rms_norm(x, [16], w["b_attention_norm_weight"], 1e-5)
    seen = F.scaled_dot_product_attention(
        heads("q", 6), heads("k", 3), heads("v", 3), is_causal=True, enable_gqa=True
    )
    x = x + F.linear(seen.transpose(1, 2).flatten(2), w["b_attention_o_weight"])
    h = F.rms_norm(x, [16], w["b_mlp_norm_weight"], 1e-5)
    gated = F.silu(F.linear(h, w["b_mlp_gate_weight"])) * F.linear(h, w["b_mlp_up_weight"])
    return x + F.linear(gated, w["b_mlp_down_weight"])


def trains_layers(world, parallelism):
    spec = mf.BlockSpec(mf.AttentionSpec(mf.Heads(6, 3, 4)), hidden=22)
    x, target = drawn(2, 6, 16), drawn(2, 6, 16, seed=1)
    block = mf.nn.Module(
        lambda layers, x: layers.block("b", x, spec), x, world=world, parallelism=parallelism
    )
    wholes = {
        name: (0.3 * drawn(*own.shape, seed=k)).requires_grad_()
        for k, (name, own) in enumerate(block.specs.items())
    }
    block.load_whole(wholes)
    first = torch.nn.Parameter(torch.ones(16, device=DEVICE))
    theirs = torch.nn.Parameter(torch.ones(16, device=DEVICE))
    optimizer = torch.optim.SGD([first, theirs, *block.parameters(), *wholes.values()], lr=0.1)
    for _ in range(3):
        losses = (
            F.mse_loss(block(x * first), target),
            F.mse_loss(llama_block(wholes, x * theirs), target),
        )
        close(*losses, rtol=1e-4, atol=1e-4)
        optimizer.zero_grad()
        sum(losses).backward()
        norm = torch.nn.utils.clip_grad_norm_(wholes.values(), 0.5)
        close(block.clip_grad_norm_(0.5), norm.item(), rtol=1e-4, atol=1e-4)
        optimizer.step()
    close({name: block.whole(name) for name in wholes}, wholes, rtol=1e-4, atol=1e-4)
    close(first, theirs, rtol=1e-4, atol=1e-4)


def main():
    # Its own collectives are never used, and NCCL would refuse ranks that share a GPU.
    dist.init_process_group("gloo")
    dtensors.options["timeout"] = 120
    if DEVICE == "cuda":
        torch.zeros(1, device=DEVICE)
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("data", "tp"))
    redistributes(mesh)
    trains_an_mlp(mesh, [[Shard(0), Replicate()], [Replicate(), Shard(0)], [Replicate(), Shard(1)]])
    trains_an_mlp(mesh["tp"], [[Shard(0)], [Shard(0)], [Shard(1)]])
    trains_layers(dtensors.world_of(mesh), mf.Parallelism(data=2, kv=2, sequence=True))
    trains_layers(
        mf.join(device="host" if DEVICE == "cpu" else DEVICE, timeout=120),
        mf.Parallelism(kv=2, share=2),
    )
    print("passed", flush=True)
    dist.destroy_process_group()


main()
