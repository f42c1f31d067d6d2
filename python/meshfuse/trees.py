"""Nests of tuples, lists and dictionaries."""

from collections.abc import Hashable, Iterator
from typing import Any


def flatten(nest: Any, leaves: list[Any]) -> Hashable:
    """Appends the leaves, and returns the rest."""
    kind: Any = type(nest)
    if kind is dict:
        return kind, tuple(nest), tuple(flatten(item, leaves) for item in nest.values())
    if kind is list or kind is tuple or (isinstance(nest, tuple) and hasattr(kind, "_fields")):
        return kind, None, tuple([flatten(item, leaves) for item in nest])
    leaves.append(nest)
    return None


def rebuild(tree: Any, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, keys, branches = tree
    items = [rebuild(branch, leaves) for branch in branches]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
