"""Fused functions on one rank's arrays."""

import copy
import dataclasses
import functools
import gc
import importlib
import pickle
import subprocess
import sys
import threading

import meshfuse as mf
import meshfuse.nn
import numpy as np
import pytest
import torch
from support import DEVICE, drawn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

on_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU")
TYPES = (
    "bool int8 uint8 int16 int32 int64 float8_e4m3fn float8_e5m2 "
    "float16 bfloat16 float32 float64 complex64 complex128"
)


@pytest.mark.parametrize("library", ["numpy", "jax.numpy", pytest.param("cupy", marks=on_gpu)])
def test_a_library_gets_its_own_arrays_back(library):
    module = importlib.import_module(library)
    a = np.arange(35, dtype=np.float32).reshape(5, 7)
    function = mf.fuse(lambda a, scale: (a.T * scale, a.sum(0)))
    for scale in (2.0, 3.0):
        given = module.asarray(a)
        turned, total = function(given, scale)
        assert type(turned) is type(given)
        assert turned.tolist() == (a.T * scale).tolist()
        assert total.tolist() == a.sum(0).tolist()


@pytest.mark.parametrize("name", TYPES.split())
def test_every_type_keeps_its_bits(name):
    dtype = getattr(torch, name)
    a = drawn(3, 16 * dtype.itemsize, dtype=torch.uint8).remainder(2).view(dtype)
    turned = mf.fuse(mf.transpose)(a, 0, 1)
    assert turned.dtype == dtype
    assert torch.equal(turned.view(torch.uint8), a.T.contiguous().view(torch.uint8))


def test_one_function_meets_many_kinds_of_argument():
    function = mf.fuse(lambda a, dim: a.sum(dim) * 2)
    a, c = drawn(6, 6), drawn(6, 6, dtype=torch.complex64)
    kinds = [
        a,
        a.T,
        a[:, ::2],
        a[1:, 1:],
        a[0].expand(6, 6),
        a.double(),
        a[:0],
        a[:1],
        c,
        c.conj(),
        c.conj().imag,
    ]
    for given in kinds * 2:
        for dim in (0, 1, 1):
            torch.testing.assert_close(function(given, dim), given.sum(dim) * 2)
    assert function(a.clone().requires_grad_(), 1).requires_grad
    assert not function(a, 1).requires_grad
    backwards = np.arange(12.0).reshape(3, 4)[::-1, ::-2]
    assert function(backwards, 0).tolist() == (backwards.sum(0) * 2).tolist()


def test_nests_and_keywords():
    @mf.fuse
    def apply(pair, *, by, _=None):
        return {"sum": pair[0] + pair[1], "rest": [doubled(by["x"]) + _]}

    a = drawn(4)
    result = apply((a, 1.5), by={"x": a}, _=a)
    torch.testing.assert_close(result, {"sum": a + 1.5, "rest": [a * 3]})


@mf.fuse
def doubled(a):
    return a * 2


def test_a_function_can_be_copied_and_pickled():
    doubled(drawn(4))
    assert pickle.loads(pickle.dumps(copy.deepcopy(doubled))) is doubled


def test_constants_that_could_go_stale_are_refused_or_told_apart():
    class Scaler(torch.nn.Module):
        @mf.fuse
        def forward(self, a):
            return a * 2 if self.training else a

    with pytest.raises(mf.UsageError, match="a Scaler could change"):
        Scaler()(drawn(4))
    settings = dataclasses.make_dataclass("Settings", ["factor"], frozen=True)
    scaled = mf.fuse(lambda a, own: a * own.factor)
    assert [scaled(np.arange(3), settings(x)).dtype.kind for x in (1, 1.0)] == ["i", "f"]


def test_what_would_be_lost_is_refused():
    a, write = drawn(4), mf.fuse(lambda a: mf.into(a + 1, a))
    doubled(a)

    def in_forward_mode():
        with forward_ad.dual_level():
            doubled(forward_ad.make_dual(a, a))

    for words, call in [
        ("within another", lambda: mf.fuse(lambda a: (write(a), a)[1])(a)),
        ("mask", lambda: doubled(np.ma.array([1, 2], mask=[0, 1]))),
        ("scalar by cannot be", lambda: mf.fuse(lambda a, by: a * by, scalars="by")(a, 2**63)),
        ("no plain elements", lambda: doubled(a.to("meta"))),
        ("forward mode", in_forward_mode),
        ("tracers", lambda: make_fx(lambda x: doubled(x))(a)),
        ("transforms", lambda: torch.vmap(doubled)(a)),
        (
            "second derivative",
            lambda: torch.autograd.functional.hessian(lambda x: doubled(x).sum(), a),
        ),
    ]:
        with pytest.raises(mf.UsageError, match=words):
            call()


def test_unused_results_and_inputs_have_no_gradient():
    x, w, c = (torch.arange(3.0, device=DEVICE, requires_grad=k < 2) for k in range(3))
    function = mf.fuse(lambda x, w, c: (x * 2, x.log() * w, c + 1))
    used, _, constant = function(x, w, c)
    # The adjoint of sgn is a tensor with no memory.
    (used.sum() + function(x, w, c)[0].sgn().sum()).backward()
    assert (x.grad.tolist(), w.grad, constant.requires_grad) == ([2, 2, 2], None, False)


def test_a_module_drops_the_same_under_a_checkpoint_and_can_be_copied():
    x, heads = drawn(2, 3, 8), mf.Heads(2, 2, 4)
    spec = mf.BlockSpec(mf.AttentionSpec(heads), hidden=8, dropout=0.5)
    world = mf.join(device="host" if DEVICE == "cpu" else DEVICE)
    plain = mf.nn.Module(
        lambda layers, x: layers.block("b", x, spec), x, world=world, parallelism=mf.Parallelism()
    )
    kept = copy.deepcopy(plain)
    for call in (plain, functools.partial(checkpoint, kept, use_reentrant=False)):
        torch.manual_seed(1)
        call(x).square().sum().backward()
    torch.testing.assert_close(
        *([p.grad for p in own.parameters()] for own in (plain, kept)), rtol=0, atol=0
    )
    assert not torch.equal(plain(x), plain(x))


def test_python_can_end_while_a_daemon_thread_calls():
    script = """if True:
        import threading, time, meshfuse as mf, numpy as np
        def work(f=mf.fuse(mf.neg), a=np.ones(99)):
            while True: f(a)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_floats_and_sizes_that_vary_need_no_more_kernels():
    world = mf.join(device="host" if DEVICE == "cpu" else DEVICE)
    function = mf.fuse(lambda a, eps: mf.rms_norm(a, 1, eps), world=world)
    for rows in range(2, 20):
        a = drawn(rows, 2048)
        torch.testing.assert_close(
            function(a, 1 / rows), torch.nn.functional.rms_norm(a, [2048], eps=1 / rows)
        )
    assert world.counters.compiles <= 3


def test_a_plan_follows_the_order_of_its_arrays_but_results_do_not():
    function = mf.fuse(lambda a: (a, a.softmax(0).pin(a.layout)))
    plain, turned = drawn(6, 1, 4), drawn(4, 1, 6, seed=1).permute(2, 1, 0)
    assert "order" not in str(function.trace(plain).fusion)
    assert "order" not in str(function.trace(plain.expand(6, 3, 4)).fusion)
    assert "order(1, 2, 0)" in str(function.trace(turned).fusion)
    for a in (plain, turned, turned, plain):
        same, shares = function(a)
        assert same.is_contiguous() and shares.is_contiguous()
        assert torch.equal(same, a)
        torch.testing.assert_close(shares, a.softmax(0))


def test_nothing_is_copied():
    world = mf.join(device="host" if DEVICE == "cpu" else DEVICE)
    a = drawn(4, 6).T
    tensor = mf.borrow(a, a.shape, mf.Mesh({"x": 1})["x, _"], world)
    again = torch.from_dlpack(tensor)
    assert (again.data_ptr(), again.stride()) == (a.data_ptr(), a.stride())
    cache, new = drawn(4, 6), drawn(4, 1, seed=1)
    expected = torch.cat([cache[:, :2], new, cache[:, 3:]], 1)
    append = mf.fuse(
        lambda cache, new, at: mf.into(mf.update_slice(cache, new, 1, at), cache), scalars="at"
    )
    assert append(cache, new, 2) is cache
    assert torch.equal(cache, expected)


def test_results_outlive_their_world_and_free_their_memory():
    world = mf.join(device="host" if DEVICE == "cpu" else DEVICE)
    function = mf.fuse(lambda a: a + 1, world=world)
    a = drawn(1 << 16)
    kept = function(a)
    for _ in range(50):
        function(a)
    assert world.counters.arena_bytes <= 2 << 20
    del world, function
    gc.collect()
    assert torch.equal(kept, a + 1)


def test_thread_ranks_meet_without_the_gil():
    whole = np.arange(77, dtype=np.int32).reshape(7, 11)
    rows = mf.Mesh({"x": None})["x, _"]
    turn = mf.fuse(lambda a: a.T.pin(rows))
    shares = {}

    def body(world):
        result = turn(mf.shard(whole, rows, world))
        shares[world.rank] = torch.from_dlpack(result).tolist()
        assert np.from_dlpack(mf.unshard(result)).tolist() == whole.T.tolist()

    mf.launch(body, ranks=3, device="host" if DEVICE == "cpu" else DEVICE, timeout=60)
    assert [shares[rank] for rank in range(3)] == [
        part.tolist() for part in np.split(whole.T, [4, 8])
    ]


def test_threads_share_a_function():
    function = mf.fuse(lambda a, b: a * b)
    wrong = []

    def work(size):
        a = drawn(size)
        wrong.extend(k for k in range(200) if not torch.equal(function(a, float(k)), a * k))

    threads = [threading.Thread(target=work, args=[size]) for size in (5, 6, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_programs_as_text():
    fusion = mf.Fusion.parse("input a: f32[N, 3]\nscalar s: f32\nb = sum(a, [1]) * s\noutput b")
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    world = mf.join(device="host")
    program = mf.Program(fusion, world)
    given = mf.borrow(a, a.shape, program.prepare({"N": 2}).inputs["a"].layout, world)
    for outputs in (
        program({"a": given}, {"s": 2}),
        mf.reference(fusion, {"a": a}, scalars={"s": 2}),
    ):
        assert np.from_dlpack(outputs["b"]).tolist() == [6, 24]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: a.sum(5), r"sum: dimension 5 is out of range for shape \[2, 3\]"),
        (lambda a: a + a.T, r"add: .*\[2, 3\].*\[3, 2\]"),
        (lambda a: mf.softmax(a), r"softmax\(a, dim\) is missing dim"),
        (lambda a: mf.roll(a, 0, 1.5), "roll: shift: expected an integer"),
        (lambda a: a.cast("f24"), "unknown type 'f24'"),
        (lambda a: a * np.ones(1), "an array must be an argument"),
        (lambda a: a * torch.ones(()), "an array must be an argument"),
        (lambda a: a if a[0, 0] else -a, "choose with where"),
        (lambda a: 3, "must return values, not int"),
        (lambda a: mf.into(a + 1, a), "input a: .* read-only"),
    ],
)
def test_errors_have_the_librarys_words(function, words):
    a = np.ones((2, 3), np.float32)
    a.flags.writeable = False
    with pytest.raises(mf.UsageError, match=words):
        mf.fuse(function)(a)


def test_a_bad_id_is_raised_and_the_world_goes_on():
    lookup = mf.fuse(lambda table, ids: table[ids])
    table = drawn(4)
    with pytest.raises(mf.Error, match="9"):
        lookup(table, torch.tensor([9], device=DEVICE))
        mf.synchronize()
    assert lookup(table, torch.tensor([3], device=DEVICE)) == table[3]


def test_backward_does_not_repeat_products_and_notices_changes():
    x, up, down = (drawn(*shape).requires_grad_() for shape in ((4, 8), (16, 8), (8, 16)))
    mlp = mf.fuse(lambda x, up, down: x + mf.linear(mf.linear(x, up).gelu(), down))
    trace = mlp.trace(x, up, down)
    backward = mf.differentiate(trace.fusion, ["x", "up", "down"], trace.world).backward
    assert [step.name for step in backward.explain().steps].count("matmul") == 4
    y = mlp(x, up, down)
    with torch.no_grad():
        up += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@on_gpu
def test_calls_follow_the_current_stream_and_can_be_captured():
    function = mf.fuse(lambda a: a + 1)
    a = torch.zeros(1 << 20, device=DEVICE)
    function(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.fill_(5)
        result = function(a)
        assert not stream.query()
        assert result.min() == 6
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(a)
    a.fill_(8)
    graph.replay()
    assert result.min() == 9
