"""Fusions from Python functions."""

import dataclasses
import enum
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from . import _core, trees, worlds
from ._core import Explanation, Fusion, Layout, Size, UsageError, Value, World
from .arrays import Arrays, Held, Run, Tensors, Trace, kind_of

# Plans of one function, in worlds of one rank.
_MOST_KEPT = 256


@dataclass(frozen=True, eq=False)
class Into:
    value: Value
    argument: Value


def into(value: Value, argument: Value) -> Any:
    """Returned from a fused function, it overwrites an argument of the same type and shape."""
    if (value.dtype, value.shape) != (argument.dtype, argument.shape):
        raise UsageError(f"into: {value} does not have the type and shape of {argument}")
    return Into(value, argument)


def _no_call(*_: object) -> None:
    pass


@dataclass(frozen=True)
class _Known:
    world: World
    run: Run
    results: Hashable
    shortcut: Callable[..., Any]


def _constant(leaf: Any) -> Hashable:
    """What tells it from others, even from equal ones such as objects that hold 1 and 1.0."""
    is_fixed = isinstance(
        leaf, type | enum.Enum | Function | functools.partial
    ) or inspect.isroutine(leaf)
    if (
        leaf.__class__.__hash__ is object.__hash__
        and hasattr(leaf, "__dict__")
        and not (is_fixed or inspect.ismodule(leaf))
    ):
        raise UsageError(
            f"a {type(leaf).__name__} could change unnoticed; pass what the function reads of it"
        )
    return leaf, dataclasses.is_dataclass(leaf) and repr(leaf)


class Function:
    """A function of values, traced and compiled for each kind of arguments that it meets."""

    def __init__(
        self,
        function: Callable[..., Any],
        world: World | None = None,
        scalars: Collection[str] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._world = function, world
        # The ops themselves are built in, and show no signature.
        has_signature = type(function) is not type(_core.op_names)
        self._signature = inspect.signature(function if has_signature else lambda *x, **named: None)
        self._scalars = {scalars} if isinstance(scalars, str) else set(scalars)
        if unknown := self._scalars - set(self._signature.parameters):
            raise UsageError(f"fuse: the function has no parameter {', '.join(sorted(unknown))}")
        self._names: dict[Hashable, list[tuple[str, bool]]] = {}
        self._runs: dict[Hashable, _Known] = {}
        # For each input and dimension, its size so far; None once that has varied.
        self._sizes: dict[tuple[str, int], int | None] = {}
        self._latest: Callable[..., Any] = _no_call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := self._latest(*args)) is not None:
            return result
        return self.call(args, kwargs, {})

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], shares: dict[str, Any]) -> Any:
        """`shares` are this rank's, of the inputs that the function declares itself."""
        leaves: list[Any] = []
        tree = trees.flatten((args, kwargs), leaves)
        if Value in map(type, leaves):
            return self._within_another(args, kwargs)
        names = self._names_in(tree, args, kwargs)
        key = (
            tree,
            *map(self._key, names, leaves),
            *(self._key(("", False), own) for own in shares.values()),
            self._orders(leaves),
        )
        try:
            known = self._runs.get(key)
        except TypeError as error:
            raise UsageError(
                f"an argument is no array, no number and no constant: {error}"
            ) from None
        if known is None:
            trace, lead, results = self._trace(tree, names, leaves)
            trace.arguments += shares
            run, call = lead.compile(trace, [*leaves, *shares.values()])
            is_flat = tree == trees.flatten(((0,) * len(leaves), {}), []) and not shares
            is_flat &= results in (None, trees.flatten((0,) * len(trace.results), []))
            shortcut = lead.shortcut(call, args, results is None) if call and is_flat else _no_call
            known = self._remember(key, _Known(trace.world, run, results, shortcut))
        self._latest = known.shortcut
        return trees.rebuild(known.results, iter(known.run(*leaves, *shares.values())))

    def _within_another(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        returned: list[Any] = []
        trees.flatten(result := self._function(*args, **kwargs), returned)
        if Into in map(type, returned):
            raise UsageError(
                "a fused function that overwrites an argument cannot be called within another"
            )
        return result

    def _remember(self, key: Hashable, known: _Known) -> _Known:
        # Only a rank that is alone may plan again when it likes.
        alone = [old for old, own in list(self._runs.items()) if own.world.size == 1]
        for old in alone[:-_MOST_KEPT]:
            self._runs.pop(old, None)
        self._runs[key] = known
        worlds.holders.add(self)
        return known

    def forget(self, world: World) -> None:
        """Lets go of its plans in that world."""
        self._latest = _no_call
        for key, known in list(self._runs.items()):
            if known.world == world:
                self._runs.pop(key, None)

    def __deepcopy__(self, _: object) -> "Function":
        return self

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def __get__(self, owner: object, kind: type | None = None) -> Callable[..., Any]:
        return self if owner is None else functools.partial(self, owner)

    def trace(self, *args: Any, **kwargs: Any) -> Trace:
        """Its `fusion` prints as a program."""
        leaves: list[Any] = []
        tree = trees.flatten((args, kwargs), leaves)
        return self._trace(tree, self._names_in(tree, args, kwargs), leaves)[0]

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """This rank's plan for such arguments. Collective."""
        trace = self.trace(*args, **kwargs)
        return _core.Program(trace.fusion, trace.world).prepare().explain()

    def _names_in(
        self, tree: Hashable, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[tuple[str, bool]]:
        """Each leaf's name, and whether its parameter is among the scalars."""
        if tree not in self._names:
            self._signature.bind(*args, **kwargs)
            parameters = list(self._signature.parameters.values())
            named = [p.name for p in parameters if p.kind <= p.VAR_POSITIONAL]
            named = [named[min(k, len(named) - 1)] for k in range(len(args))] + list(kwargs)
            names: dict[str, bool] = {}
            for parameter, nest in zip(named, (*args, *kwargs.values()), strict=True):
                leaves: list[Any] = []
                trees.flatten(nest, leaves)
                for _ in leaves:
                    name = re.sub(r"\W", "_", parameter, flags=re.ASCII)
                    # The results' own names, and the passes', start so.
                    name = re.sub(r"^(?=[\d_]|result_|saved_)", "in_", name)
                    while name in names:
                        name += f"_{len(names)}"
                    names[name] = parameter in self._scalars
            self._names[tree] = list(names.items())
        return self._names[tree]

    @staticmethod
    def _scalar_type(is_scalar: bool, leaf: Any) -> str | None:
        if isinstance(leaf, numbers.Integral):
            return ("bool" if isinstance(leaf, bool) else "i64") if is_scalar else None
        if isinstance(leaf, numbers.Complex):
            return "f64" if isinstance(leaf, numbers.Real) else "c128"
        return None

    def _key(self, name: tuple[str, bool], leaf: Any) -> Any:
        if kind := kind_of(leaf.__class__):
            return type(leaf), kind.key(leaf)
        return type(leaf), self._scalar_type(name[1], leaf) or _constant(leaf)

    def _orders(self, leaves: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
        """Only a rank that is alone may plan by how its arrays lie in memory."""
        orders = []
        for leaf in leaves:
            kind = kind_of(leaf.__class__)
            if self._world is not None or (kind and kind.is_sharded):
                return ((),) * len(leaves)
            orders.append(kind.order(leaf) if kind else ())
        return tuple(orders)

    def _input(self, fusion: Fusion, name: str, held: Held, order: Sequence[int]) -> Value:
        shape: list[int | Size] = []
        for dim, size in enumerate(held.shape):
            if self._sizes.setdefault((name, dim), size) != size:
                self._sizes[name, dim] = None
            shape.append(Size.at_run_time(size) if self._sizes[name, dim] is None else size)
        return fusion.input(name, held.dtype, shape, held.layout or Layout.unplaced(order))

    def _world_for(self, arrays: dict[str, Held]) -> World:
        sharded = {name: held.world for name, held in arrays.items() if held.layout is not None}
        if len({*sharded.values(), *([self._world] if self._world and sharded else [])}) > 1:
            raise UsageError(f"the ranks of {', '.join(sharded)} are not those of one world")
        plain = [held.world for held in arrays.values()]
        return [
            *sharded.values(),
            *([self._world] if self._world else []),
            *plain,
            worlds.alone(None),
        ][0]

    def _body(self, fusion: Fusion, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._function(*args, **kwargs)

    def _trace(
        self, tree: Hashable, names: Sequence[tuple[str, bool]], leaves: Sequence[Any]
    ) -> tuple[Trace, Arrays, Hashable]:
        fusion = Fusion()
        values = list(leaves)
        arguments: list[str | None] = [None] * len(leaves)
        arrays: dict[str, Held] = {}
        kinds: set[Arrays] = set()
        orders = self._orders(leaves)
        for k, ((name, is_scalar), leaf) in enumerate(zip(names, leaves, strict=True)):
            if kind := kind_of(leaf.__class__):
                kinds.add(kind)
                arrays[name] = kind.held(leaf)
                values[k], arguments[k] = self._input(fusion, name, arrays[name], orders[k]), name
            elif dtype := self._scalar_type(is_scalar, leaf):
                values[k], arguments[k] = fusion.scalar(name, dtype), name
        if not kinds:
            raise UsageError("a fused function needs an array among its arguments")
        sharded = [kind for kind in kinds if kind.is_sharded]
        lead = (sharded or list(kinds))[0]
        libraries = {kind.framework for kind in kinds if not isinstance(kind, Tensors)}
        if len(libraries) > 1 or len(sharded) > 1:
            raise UsageError(
                f"{', '.join(arrays)} are arrays of several libraries; "
                "convert them with from_dlpack"
            )
        trace = Trace(fusion, self._world_for(arrays), arguments, {}, {})
        returned: list[Any] = []
        results = trees.flatten(self._body(fusion, *trees.rebuild(tree, iter(values))), returned)
        for item in returned:
            self._add_result(trace, item, values)
        lead.place_results(trace, leaves)
        return trace, lead, results

    @staticmethod
    def _add_result(trace: Trace, item: Any, values: Sequence[Any]) -> None:
        name = f"result_{len(trace.results)}"
        value, argument = (item.value, item.argument) if isinstance(item, Into) else (item, None)
        if not isinstance(value, Value):
            raise UsageError(f"a fused function must return values, not {type(value).__name__}")
        trace.fusion.output(
            name, value, None if argument is not None else value.layout.without_view, argument
        )
        trace.results[name] = value.ndim
        if argument is not None:
            trace.written[name] = next(k for k, own in enumerate(values) if own is argument)


@overload
def fuse(
    function: Callable[..., Any], /, *, world: World | None = None, scalars: Collection[str] = ()
) -> Function: ...
@overload
def fuse(
    *, world: World | None = None, scalars: Collection[str] = ()
) -> Callable[[Callable[..., Any]], Function]: ...
def fuse(
    function: Callable[..., Any] | None = None,
    /,
    *,
    world: World | None = None,
    scalars: Collection[str] = (),
) -> Any:
    """Makes a function of values one of arrays.

    Floats are passed with each call, and so are the integers named in `scalars`. All else is a
    constant. With plain arrays it runs in this process alone, unless given a `world`.
    """
    make = functools.partial(Function, world=world, scalars=scalars)
    return make if function is None else make(function)
