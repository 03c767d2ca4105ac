"""What differs between NVIDIA's generations of machine code, from sm_75 to sm_121."""

from dataclasses import dataclass, replace

KIB = 1 << 10


@dataclass(frozen=True)
class LaunchConstants:
    """Where the driver puts each figure in constant bank 0, as compiled code reads them. None where it has no place."""

    block: int  # x, y and z
    grid: int
    stack_top: int
    dynamic_shared: int
    sms: int
    grid_barrier: int  # %envreg1 and %envreg2: the high and low words of its address
    local_window: int  # the generic address of each space
    constant_window: int
    shared_window: int | None = None
    bank_window: int | None = None  # of this bank's start
    parameter_window: int | None = None  # of the first parameter
    reserve: int | None = None  # the size of the driver's part of shared memory
    scratch: int | None = None  # where in that part cooperative groups may write
    in_clusters: int | None = None  # 1 if the launch names a cluster
    cluster: int | None = None  # its blocks along x, y and z
    cluster_reciprocal: int | None = None  # 1 over each, as floats
    clusters: int | None = None  # the grid, in clusters
    cluster_blocks: int | None = None


@dataclass(frozen=True)
class Architecture:
    version: int  # 86 for sm_86
    constants: LaunchConstants
    # The limits of an SM, by NVIDIA's programming guide.
    sm_warps: int
    sm_blocks: int
    sm_shared: int
    sm_registers: int = 65536
    reserved_shared: int = KIB  # the driver's, in every block

    @property
    def first_shared(self) -> int:
        """The address of a kernel's own shared memory. Before sm_90 the reserve follows it instead."""
        return self.reserved_shared if self.version >= 90 else 0

    @property
    def target(self) -> str:
        """What follows `sm_` for a compiler. An `a` allows the instructions that later generations lack."""
        return f"{self.version}a" if self.version >= 90 else str(self.version)

    def runs(self, version: int) -> bool:
        """Machine code runs on its own GPU, and on later ones of the same major version."""
        return version // 10 == self.version // 10 and version <= self.version


_TURING = LaunchConstants(
    block=0x0,
    grid=0xC,
    shared_window=0x18,
    local_window=0x20,
    stack_top=0x28,
    dynamic_shared=0x2C,
    bank_window=0x40,
    constant_window=0x50,
    grid_barrier=0x8C,
    sms=0x10C,
)
_AMPERE = replace(_TURING, reserve=0x114, scratch=0x124)
_HOPPER = replace(
    _AMPERE,
    bank_window=None,
    grid_barrier=0x44,
    scratch=0x6C,
    constant_window=0xD0,
    in_clusters=0x140,
    cluster=0x144,
    cluster_reciprocal=0x150,
    clusters=0x15C,
    cluster_blocks=0x188,
    parameter_window=0x198,
)
_BLACKWELL = LaunchConstants(
    constant_window=0x120,
    reserve=0x16C,
    grid_barrier=0x254,
    scratch=0x27C,
    cluster=0x2A0,
    dynamic_shared=0x2AC,
    cluster_reciprocal=0x2B0,
    clusters=0x2C0,
    cluster_blocks=0x2CC,
    sms=0x2D0,
    local_window=0x2F8,
    parameter_window=0x348,
    block=0x360,
    in_clusters=0x36C,
    grid=0x370,
    stack_top=0x37C,
)

ARCHITECTURES = {
    architecture.version: architecture
    for architecture in (
        Architecture(75, _TURING, sm_warps=32, sm_blocks=16, sm_shared=64 * KIB, reserved_shared=0),
        Architecture(80, _AMPERE, sm_warps=64, sm_blocks=32, sm_shared=164 * KIB),
        Architecture(86, _AMPERE, sm_warps=48, sm_blocks=16, sm_shared=100 * KIB),
        Architecture(87, _AMPERE, sm_warps=48, sm_blocks=16, sm_shared=164 * KIB),
        Architecture(89, _AMPERE, sm_warps=48, sm_blocks=24, sm_shared=100 * KIB),
        Architecture(90, _HOPPER, sm_warps=64, sm_blocks=32, sm_shared=228 * KIB),
        Architecture(100, _BLACKWELL, sm_warps=64, sm_blocks=32, sm_shared=228 * KIB),
        Architecture(103, _BLACKWELL, sm_warps=64, sm_blocks=32, sm_shared=228 * KIB),
        Architecture(110, _BLACKWELL, sm_warps=48, sm_blocks=24, sm_shared=228 * KIB),
        Architecture(120, _BLACKWELL, sm_warps=48, sm_blocks=24, sm_shared=100 * KIB),
        Architecture(121, _BLACKWELL, sm_warps=48, sm_blocks=24, sm_shared=100 * KIB),
    )
}
_GENERATIONS = {20: "Fermi", 30: "Kepler", 50: "Maxwell", 60: "Pascal", 70: "Volta", 75: "Turing", 80: "Ampere"}
_GENERATIONS |= {89: "Ada", 90: "Hopper", 100: "Blackwell"}  # by their first versions
ROOMIEST = max(ARCHITECTURES.values(), key=lambda architecture: (architecture.sm_warps, architecture.sm_shared))


def generation(version: int) -> str:
    """NVIDIA's name for the generation of a compute capability (86 for 8.6)."""
    return _GENERATIONS[max((first for first in _GENERATIONS if first <= version), default=min(_GENERATIONS))]


def nearest_architecture(capability: int) -> Architecture:
    """The latest that is no later than a compute capability (86 for 8.6), or else the first."""
    return ARCHITECTURES[
        max((version for version in ARCHITECTURES if version <= capability), default=min(ARCHITECTURES))
    ]
