"""The figures of a cache analysis, with Nsight Compute's name for each."""

from typing import Literal, NamedTuple


class Figure(NamedTuple):
    label: str
    unit: Literal["rate", "count", "ratio", "bytes"]
    nsight: str | None  # None where it has no such counter. Braces list counters to add, or rates to weigh together.


_RATE = "l1tex__t_sector_pipe_lsu_mem_{}_hit_rate.pct"
_KINDS = {
    "global_load": ("global load", "global_op_ld"),
    "global_store": ("global store", "global_op_st"),
    "local_load": ("local load", "local_op_ld"),
    "local_store": ("local store", "local_op_st"),
    "atomic": ("atomic", "global_op_{atom,red}"),
}
_PER_REQUEST = "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_{}.ratio"

FIGURES = {
    "l1_hit_rate": Figure("L1 hit rate", "rate", "l1tex__t_sector_hit_rate.pct"),
    "l1_load_hit_rate": Figure("  global loads", "rate", _RATE.format("global_op_ld")),
    "l1_store_hit_rate": Figure("  global stores", "rate", _RATE.format("global_op_st")),
    "l1_local_hit_rate": Figure("  local", "rate", _RATE.format("local_op_{ld,st}")),
    "l1_atomic_hit_rate": Figure("  atomics", "rate", _RATE.format("global_op_{atom,red}")),
    "l2_hit_rate": Figure("L2 hit rate", "rate", "lts__t_sector_hit_rate.pct"),
    "l2_load_hit_rate": Figure("  loads", "rate", "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum / its sectors"),
    "l2_store_hit_rate": Figure("  stores", "rate", "lts__t_sector_op_write_hit_rate.pct"),
    "l2_atomic_hit_rate": Figure("  atomics", "rate", "lts__t_sector_op_{atom,red}_hit_rate.pct"),
    **{
        f"{kind}_{what}": Figure(f"{label} {what}", "count", f"l1tex__t_{what}_pipe_lsu_mem_{counter}.sum")
        for kind, (label, counter) in _KINDS.items()
        for what in ("requests", "sectors")
    },
    "load_sectors_per_request": Figure("sectors a load", "ratio", _PER_REQUEST.format("ld")),
    "store_sectors_per_request": Figure("sectors a store", "ratio", _PER_REQUEST.format("st")),
    "l2_read_sectors": Figure("L2 read sectors", "count", "lts__t_sectors_srcunit_tex_op_read.sum"),
    "l2_write_sectors": Figure("L2 write sectors", "count", "lts__t_sectors_srcunit_tex_op_write.sum"),
    "dram_read_sectors": Figure("DRAM read sectors", "count", "dram__sectors_read.sum"),
    "dram_write_sectors": Figure("DRAM write sectors", "count", "dram__sectors_write.sum"),
    "footprint": Figure("footprint", "bytes", None),
    "l1_size": Figure("L1 after the carve-out", "bytes", None),
}
