"""What a benchmark times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

TYPE_BYTES = {"i8": 1, "bf16": 2, "f32": 4, "f64": 8}


@dataclass(frozen=True)
class Workload:
    name: str
    # Each input's type and shape, by name.
    inputs: dict[str, tuple[str, Sequence[int]]]
    # The statements after the inputs.
    statements: str
    # The same work for a peer, given that peer's ops and the inputs.
    function: Callable[..., tuple[Any, ...]] | None = None

    @property
    def program(self) -> str:
        lines = [f"input {name}: {of}{list(shape)}" for name, (of, shape) in self.inputs.items()]
        return "\n".join(lines + [line.strip() for line in self.statements.strip().splitlines()])
