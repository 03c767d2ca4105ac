"""Instruction lines into steps. Python describes each distinct instruction once, and native code does the rest."""

import re

import numpy as np
from numpy.typing import NDArray

from jaxmodel.traces import limits, opcodes
from jaxmodel.traces.accelsim.addresses import AddressReader
from jaxmodel.traces.accelsim.header import Header
from jaxmodel.traces.accelsim.instruction import (
    BULK,
    DELTAS,
    MARKER,
    NO_ADDRESSES,
    is_tcgen05_product,
    parse_head,
    with_shape,
)
from jaxmodel.traces.accelsim.scanner import INSTRUCTION, Scanned, Scanner
from jaxmodel.traces.accelsim.transfers import barrier_of, transfers
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.rows import ADDRESSES_ROW_BYTES, Code, Runs, Steps, check_rows
from jaxmodel.traces.schema import Space
from jaxmodel.traces.spans import Text

WINDOW_BYTES = 16 << 20  # of generic addresses, for shared memory and for local memory
CLUSTER_BLOCKS = 64

_LINE = re.compile(rb"\S.+")
_PREFIX = re.compile(rb"((?:\d+\s+){0,16}?)[0-9a-fA-F]{4,8}\s+[0-9a-fA-F]{8}\s")


class Decoder:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.code = Code()
        self.cluster = 1
        self._prefix: int | None = None
        self._addresses = AddressReader()
        self._forget_heads()

    def _forget_heads(self) -> None:
        self._scanner = Scanner(self.header.lineinfo, has_values=self.header.version >= 6)
        self._described = np.array([[0], [NO_ADDRESSES], [0], [0]], np.int32)  # by head

    def prefix(self, text: Text, kinds: NDArray) -> int | None:
        """How many numbers come before each instruction. The header does not say, so the first line tells."""
        if self._prefix is None:
            lines = (bytes(match[0]) for match in _LINE.finditer(text))
            if first := next((line for line in lines if kinds[line[0], line[1]] == INSTRUCTION), None):
                match = _PREFIX.match(first + b"\n")
                self._prefix = max(len(match[1].split()) - self.header.lineinfo, 0) if match else 0
        return self._prefix

    def note_ranks(self, ranks: np.ndarray) -> None:
        """Learn the size of a cluster from the ranks of blocks in theirs."""
        if ranks.max(initial=0) >= CLUSTER_BLOCKS:
            raise ValueError(f"a cluster has at most {CLUSTER_BLOCKS} blocks")
        self.cluster = max(self.cluster, int(ranks.max(initial=0)) + 1)

    def without_markers(self, runs: Runs) -> Runs:
        return runs.keep(runs.steps.code != self.code.number(MARKER)) if MARKER in self.code else runs

    def decode(self, text: Text, kinds: NDArray) -> tuple[Steps, Scanned]:
        """A step for each line that `kinds` takes for an instruction. Raises ValueError if any is garbled."""
        header = self.header
        if self._scanner.known > limits.CODE_ROWS or self._scanner.size > limits.LINE_BYTES * 8:
            self._forget_heads()
        try:
            scanned = self._scanner.scan(text, kinds, self.prefix(text, kinds) or 0)
            if fresh := [*map(self._describe, self._scanner.head_texts(self._described.shape[1]))]:
                self._described = np.hstack([self._described, np.array(fresh, np.int32).T]).copy("C")
        except ValueError:
            self._forget_heads()  # or the one at fault would spoil the search for its line
            raise
        codes, modes, generic, places = self._described
        steps, lines = self._addresses.steps(scanned, codes, modes), scanned.instructions
        if header.version >= 6 and header.launch.sm_version >= 100:
            products = self.code.where(is_tcgen05_product)[steps.code] & (steps.mask != 0)
            self._add_shapes(steps.code, text, lines, np.flatnonzero(products))
        if generic.any():
            self._resolve(steps.code, steps.step, steps.base, generic[lines["head"][steps.step]] != 0)
        if (modes == BULK).any():
            copies = np.flatnonzero((modes[lines["head"]] == BULK) & (steps.mask != 0))
            steps = _with_transfers(steps, text, lines, copies, places)
        return steps, scanned

    def _describe(self, head: bytes) -> tuple[int, int, bool, int]:
        """Its row of `code`, how it gives addresses that count, whether those are generic, and its width's place."""
        parse = parse_head if len(head) < 256 else parse_head.__wrapped__
        instruction, mode, place = parse(head, self.header.lineinfo)
        mode = mode if instruction.width or mode > DELTAS else NO_ADDRESSES
        return self.code.number(instruction), mode, opcodes.is_generic(instruction.opcode), place

    def _add_shapes(self, code: NDArray, text: Text, lines: NDArray, products: NDArray) -> None:
        """Write the shape of each `tcgen05.mma` into its opcode, as `wgmma` has it. One line tells of its PC."""
        for number in np.unique(code[products]).tolist():
            own = products[code[products] == number]
            values = b"".join(_text_of(text, lines[own[0]]).partition(b" Val")[1:])
            code[own] = self.code.number(with_shape(self.code.instructions[number], values))

    def _resolve(self, code: np.ndarray, step: np.ndarray, base: np.ndarray, generic: np.ndarray) -> None:
        """Move generic accesses to the space whose window holds their first address."""
        for space, start in ((Space.SHARED, self.header.shared_base), (Space.LOCAL, self.header.local_base)):
            inside = np.flatnonzero(generic & (start > 0) & (base >= start) & (base < start + WINDOW_BYTES))
            numbers, which = factorize(code[step[inside]])
            moved = [self.code.number(self.code.instructions[n]._replace(space=space)) for n in numbers.tolist()]
            code[step[inside]] = np.array(moved, np.int32)[which]
            if space == Space.LOCAL:
                base[inside] -= start


def _text_of(text: Text, line: np.void) -> bytes:
    return bytes(text[line["start"] : line["end"]])


def _with_transfers(steps: Steps, text: Text, lines: NDArray, copies: NDArray, places: NDArray) -> Steps:
    """Add the rows of some TMA copies. There are few of these lines, and each is long."""
    columns = [steps[2:]]
    known, rows = len(steps.patterns), 0
    for line in copies:
        fields = _text_of(text, lines[line]).split(maxsplit=places[lines[line]["head"]])[-1]
        for base, pattern, patterns in (transfers(fields), barrier_of(fields)):
            columns.append((np.full(len(base), line), base, pattern + known, patterns))
            known += len(patterns)
            check_rows(rows := rows + len(base) + patterns.nbytes // ADDRESSES_ROW_BYTES)
    step, base, pattern, patterns = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(step, kind="stable")
    return Steps(steps.code, steps.mask, step[order], base[order], pattern[order], patterns)
