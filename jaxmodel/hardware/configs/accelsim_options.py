"""Every option that GPGPU-Sim 4.2 and Accel-Sim register, by what becomes of it. Any other is named as ignored."""

import re
from collections.abc import Mapping

# `accelsim.RULES` turn these into keys. Another option can override one, as a simple DRAM does the bus width.
MODELLED = re.compile(
    r"""-gpgpu_(n_clusters|n_cores_per_cluster|clock_domains|compute_capability_m..or|ptx_force_max_capability
        |kernel_launch_latency|num_sched_per_core|max_insn_issue_per_warp|shader_(core_pipeline|cta|registers)
        |num_(sp|dp|int|sfu|tensor_core)_units|tensor_core_avail|perfect_(mem|inst_const_cache)|perf_sim_memcpy
        |adaptive_cache_config|unified_l1d_size|gmem_skip_L1D|l1_(latency|banks)|shmem_(size|num_banks)|smem_latency
        |cache:(il1|dl2_texture_only)|n_(mem|mem_per_ctrlr|sub_partition_per_mchannel|chiplet_partition)
        |l2_rop_latency|dram_buswidth|simple_dram_(model|clock_multiplier))
    |-dram_(latency|data_command_freq_ratio)|-ptx_opcode_(latency|initiation)_\w+|-specialized_unit_[34]
    |-trace_opcode_latency_initiation_(int|sp|dp|sfu|tensor|spec_op_[34])""",
    re.VERBOSE,
)

# Statistics, power, debugging, limits of a run, how PTX is got, caches that a program must ask for, and what the
# simulator registers but never uses.
NO_EFFECT = re.compile(
    r"""-(accelwattch|power|steady|visualizer|checkpoint|resume|hw_perf|dvfs|aggregate_power|liveness|trace_sampling)\w*
    |-(trace|trace_enabled|trace_components|keep|save_embedded_ptx|enable_ptx_file_line_stats|ptx_line_stats_filename)
    |-(icnt_verbose|l2_ideal|n_regfile_gating_group|cdp_latency|inter_config_file)
    |-gpgpu_(ptx_(inst\w+|use_cuobjdump|save_converted_ptxplus)|experimental_lib_support|occupancy_sm_number|cdp_enabled
        |max_(cycle|insn|cta|completed_cta|concurrent_kernel)|runtime_\w+|(stack|heap)_size_limit|deadlock_detect
        |memlatency_stat|cflog_interval|mem_addr_test|warpdistro_shader|warp_issue_shader|clock_gated_\w+|simd_model
        |num_mem_units|num_cta_barriers|registers_per_block|shmem_per_block|ignore_resources_limitation
        |shmem_size(Default|_Pref\w+)|cache:dl1Pref\w+)""",
    re.VERBOSE,
)

# These change timing and have no key. The constants of `accelsim_quirks` were fitted with these values, those of
# the simulator's RTX 2060, so only another value is ignored.
_DRAM = """
    -gpgpu_dram_timing_opt nbk=16:CCD=4:RRD=12:RCD=24:RAS=55:RP=24:RC=78:CL=24:WL=8:CDLR=10:WR=24:nbkgrp=4:CCDL=6:RTPL=4
    -gpgpu_dram_burst_length 16  -gpgpu_dram_scheduler 1  -dram_dual_bus_interface 0  -dram_elimnate_rw_turnaround 0
    -dram_bnk_indexing_policy 0  -dram_bnkgrp_indexing_policy 1
    -dram_seperate_write_queue_enable 0  -dram_write_queue_size 32:28:16
"""
_MEMORY = """
    -gpgpu_mem_addr_mapping dramid@8;00000000.00000000.00000000.00000000.0000RRRR.RRRRRRRR.RBBBCCCC.BCCSSSSS
    -gpgpu_mem_address_mask 1  -gpgpu_memory_partition_indexing 0  -gpgpu_dram_partition_queues 64:64:64:64
    -gpgpu_frfcfs_dram_sched_queue_size 64  -gpgpu_dram_return_queue_size 192  -gpgpu_flush_l2_cache 0
    -network_mode 2  -icnt_flit_size 40  -icnt_in_buffer_limit 512  -icnt_out_buffer_limit 512  -icnt_subnets 2
    -icnt_arbiter_algo 1  -icnt_grant_cycles 1  -gpgpu_lrc_enabled 0
"""
_CORE = """
    -gpgpu_TB_launch_latency 0  -gpgpu_concurrent_kernel_sm 0  -gpgpu_simt_core_sim_order 1  -gpgpu_sub_core_model 1
    -gpgpu_ptx_sim_mode 0  -gpgpu_ptx_convert_to_ptxplus 0  -gpgpu_pipeline_widths 4,4,4,4,4,4,4,4,4,4,8,4,4
    -gpgpu_dual_issue_diff_exec_units 1  -gpgpu_inst_fetch_throughput 4  -gpgpu_num_reg_banks 8
    -gpgpu_reg_bank_use_warp_id 0  -gpgpu_reg_file_port_throughput 2  -gpgpu_enable_specialized_operand_collector 0
    -gpgpu_operand_collector_num_units_gen 8  -gpgpu_operand_collector_num_in_ports_gen 8
    -gpgpu_operand_collector_num_out_ports_gen 8  -gpgpu_mem_unit_ports 1  -gpgpu_local_mem_map 1
    -gpgpu_n_cluster_ejection_buffer_size 32  -gpgpu_n_ldst_response_buffer_size 2  -gpgpu_flush_l1_cache 1
    -gpgpu_l1_cache_write_ratio 25  -gpgpu_l1_banks_byte_interleaving 32  -gpgpu_l1_banks_hashing_function 0
    -gpgpu_shmem_limited_broadcast 0  -gpgpu_shmem_warp_parts 1
    -gpgpu_tex_cache:l1 N:4:128:256,L:R:m:N:L,T:512:8,128:2  -gpgpu_const_cache:l1 N:128:64:8,L:R:f:N:L,S:2:64,4
    -specialized_unit_1 1,4,4,4,4,BRA  -trace_opcode_latency_initiation_spec_op_1 4,4
    -specialized_unit_2 1,4,200,4,4,TEX  -trace_opcode_latency_initiation_spec_op_2 200,4
"""
_ASSUMED = dict(re.findall(r"(\S+) (\S+)", _DRAM + _MEMORY + _CORE))
_ASSUMED |= {f"-specialized_unit_{unit}": "0,4,4,4,4,BRA" for unit in range(5, 9)}
_ASSUMED |= {f"-trace_opcode_latency_initiation_spec_op_{unit}": "4,4" for unit in range(5, 9)}

# Options of which a part has a key: the values in which the rest is as assumed, and a name for that rest.
_IN_PART = {
    "-gpgpu_cache:dl1": (r"none|S:\d+:\d+:\d+,L:T:m:L:L,A:\d+:32,16:0,32", "the policies and queues of "),
    "-gpgpu_cache:dl2": (r"none|S:\d+:\d+:\d+,L:B:m:L:P,A:192:4,32:0,32", "the policies and queues of "),
    "-gpgpu_coalesce_arch": (r"[4-9]\d|\d{3}", ""),  # from Maxwell on, requests are made of sectors
    "-gpgpu_scheduler": (r"gto|lrr", "the details of "),
}


def ignored(options: Mapping[str, str], capability: float) -> list[str]:
    """The options of a file that change the simulator's timing, and no key."""
    idle = _DRAM.split() if options.get("-gpgpu_simple_dram_model", "0") != "0" else []
    names = []
    for name, value in options.items():
        if name in _IN_PART:
            pattern, part = _IN_PART[name]
            names += [] if re.fullmatch(pattern, value) else [part + name]
        elif name == "-gpgpu_shmem_option":
            names += [] if _are_the_drivers_carveouts(options, capability) else [name]
        elif re.fullmatch(r"-gpgpu_operand_collector_\w+(?<!_gen)", name):
            continue  # they act only with -gpgpu_enable_specialized_operand_collector, which is then named
        elif not (MODELLED.fullmatch(name) or NO_EFFECT.fullmatch(name) or name in idle or value == _ASSUMED.get(name)):
            names.append(name)
    return names


def _are_the_drivers_carveouts(options: Mapping[str, str], capability: float) -> bool:
    """The model chooses as the driver does, from steps that the capability fixes."""
    *smaller, largest = options["-gpgpu_shmem_option"].split(",")
    steps = ["32", "64"] if capability == 75 else ["0", "8", "16", "32", "64", "100", "132", "164", "196", "228"]
    below = [step for step in steps if largest.isdecimal() and int(step) < int(largest[:9])]
    return options.get("-gpgpu_adaptive_cache_config", "0") == "0" or smaller == below
