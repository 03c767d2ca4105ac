"""The profile of some kernels: all that a model needs to know of them, for any GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxmodel.names import short_name
from jaxmodel.notebook import html_table
from jaxmodel.profiles.lines import SourceLines
from jaxmodel.profiles.packed import PackedArrays, Part, in_words
from jaxmodel.profiles.schema import Arrays
from jaxmodel.profiles.waste import Waste
from jaxmodel.traces.schema import Launch


@dataclass(frozen=True)
class Kernel:
    source: str
    launch: Launch
    warp_instructions: int
    thread_instructions: int
    sampled: float  # share of the grid's blocks that were traced
    unknown_opcodes: dict[str, float]  # their shares of the instructions
    silent_warps: float  # share of the warps that the trace should hold, and has no instruction for
    build: str  # a hash of its machine code, where the trace holds all of that
    packed: bytes = field(compare=False, repr=False)
    # Source and launch of all that its input holds, in order, if only some were chosen. Measurements list them all.
    among: Sequence[tuple[str, Launch]] = field(default=(), compare=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.source, self.launch))

    @property
    def hotspots(self) -> list[tuple[int, str, int]]:
        """PC, opcode and source line of each row of `Hotspots`."""
        return [*map(tuple, in_words(self.packed, Part.HOTSPOTS))]

    @property
    def lines(self) -> SourceLines:
        return SourceLines(*in_words(self.packed, Part.LINES))

    @property
    def waste(self) -> Waste:
        return in_words(self.packed, Part.WASTE)  # type: ignore[no-any-return]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """A pytree of `arrays` with the kernels on their first axis. `kernels` names them."""

    held: Arrays | PackedArrays
    kernels: tuple[Kernel, ...]

    @property
    def arrays(self) -> Arrays:
        """Those of all the kernels, which stay unpacked from then on."""
        arrays = self.held.unpacked() if isinstance(self.held, PackedArrays) else self.held
        object.__setattr__(self, "held", arrays)
        return arrays

    @property
    def is_packed(self) -> bool:
        """`take` keeps it so."""
        return isinstance(self.held, PackedArrays)

    def __len__(self) -> int:
        return len(self.kernels)

    def __repr__(self) -> str:
        return f"Profile({len(self)} kernels, {sum(k.warp_instructions for k in self.kernels):,} warp instructions)"

    def _repr_html_(self) -> str:
        columns = {
            "kernel": [short_name(kernel.launch.name) for kernel in self.kernels],
            "blocks": [kernel.launch.blocks for kernel in self.kernels],
            "threads a block": [kernel.launch.threads for kernel in self.kernels],
            "warp instructions": [kernel.warp_instructions for kernel in self.kernels],
        }
        return html_table(columns, repr(self))

    def take(self, indices: Sequence[int] | np.ndarray) -> "Profile":
        """These kernels, in this order. Each keeps what its application left in a warm L2."""
        rows, held = np.asarray(indices, int), self.held
        taken = held.take(rows) if isinstance(held, PackedArrays) else jax.tree.map(lambda leaf: leaf[rows], held)
        return Profile(taken, tuple(self.kernels[i] for i in rows))

    def tree_flatten(self) -> tuple[tuple[Arrays], tuple[Kernel, ...]]:
        return (self.arrays,), self.kernels

    @classmethod
    def tree_unflatten(cls, kernels: tuple[Kernel, ...], children: tuple[Arrays]) -> "Profile":
        return cls(children[0], kernels)
