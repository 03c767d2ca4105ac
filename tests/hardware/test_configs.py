import csv
import gzip
import random
import re

import pytest
from kernels import numbered, profile_of
from named_traces import write_trace

import jaxmodel as jm
from jaxmodel.hardware.keys import KIB, MIB

GPGPUSIM = """# a small GPU
-gpgpu_compute_capability_major 8
-gpgpu_compute_capability_minor 6
-gpgpu_n_clusters 99
-gpgpu_n_clusters 5 # the last one wins
-gpgpu_n_cores_per_cluster 2
-gpgpu_dram_timing_opt "nbk=16:CCD=1:
                        CL=12"
-gpgpu_n_mem 3 -gpgpu_n_sub_partition_per_mchannel 2
-gpgpu_clock_domains 1000.0:1000.0:1000.0:2000.0
-gpgpu_shader_core_pipeline 1536:32
-gpgpu_scheduler lrr
-gpgpu_num_sp_units 4
-gpgpu_num_sfu_units 4
-gpgpu_adaptive_cache_config 1
-gpgpu_unified_l1d_size 128
-gpgpu_shmem_size 102400
-gpgpu_cache:dl1 S:4:128:64,L:T:m:L:L,A:384:8,16:0,32
-gpgpu_cache:dl2 S:64:128:12,L:B:m:L:P,A:192:4,32:0,32
-gpgpu_dram_buswidth 2
-dram_data_command_freq_ratio 4
-ptx_opcode_latency_fp 13,4,4,4,39
-ptx_opcode_initiation_fp 4,2,2,2,4
"""
TRACE = "-trace_opcode_latency_initiation_sp 2,1\n-trace_opcode_latency_initiation_int 2,2\n"

GCOM = """unsigned numSMs = 12
unsgined numSubcorePerSM = 2
double coreFreq = 1.5 // GHz
std::string wrapSchedulePolicy = lrr // or gto
unsigned fpInitIntv = 2
unsigned specializedUnit5Latency
unsigned l1DLatency = 30
std::vector<unsigned> sharedMemSizeOption = {0, 32768, 98304} // ascending
unsigned L2Latency = 170
// unsigned numSMs = 99
double maxNoCBW = 750"""

PPTGPU = """import os
os.mkdir("ran")
KB = 1024
uarch = {
    "gpu_name": "Small", "gpu_arch": "Volta", "compute_capabilty": 70,
    "clockspeed": 1200 * 10**6,
    "num_SMs": 40,
    "num_SP_units_per_SM": 64, "num_TC_units_per_SM": 0,
    "l1_cache_bypassed": False, "l1_write_strategy": W.write_through,
    "l1_cache_size": 32 * KB, "shared_mem_size": 96 << 10,
    "l2_cache_size": 4.5 * 1024*1024,
    "noc_th_bandwidth": 1200 * 10**9,
}
"""
FILES = {"gpgpusim.config": GPGPUSIM + TRACE, "small.config": GCOM, "small.py": PPTGPU}


def read(folder, text, name="gpgpusim.config"):
    (folder / name).write_bytes(text.encode())
    return jm.gpu(folder / name)


def holds(gpu, expected):
    return {name: gpu[name] for name in expected} == pytest.approx(expected)


def test_gpgpusim_config_with_its_trace_config(tmp_path):
    (tmp_path / "trace.config").write_text(TRACE)
    gpu = read(tmp_path, GPGPUSIM)
    assert holds(gpu, {"sms": 10, "clock": 1e9, "sm.max_warps": 48, "sm.scheduler": 1, "l1.size": 128 * KIB})
    assert holds(gpu, {"l2.size": 6 * 64 * 128 * 12, "l2.slices": 6, "dram.bandwidth": 3 * 2 * 4 * 2e9})
    assert holds(gpu, {"pipes.fp32.lanes": 128, "pipes.fp32.latency": 7, "pipes.imad.lanes": 64})
    assert gpu.sources["sms"] == "read from -gpgpu_n_clusters, -gpgpu_n_cores_per_cluster"
    assert gpu.sources["sm.max_blocks"] == "assumed: as on rtx3070"
    assert gpu == jm.gpu(tmp_path) == jm.gpu(tmp_path / "trace.config")


def test_without_trace_config_the_ptx_latencies_hold(tmp_path):
    assert holds(read(tmp_path, GPGPUSIM), {"pipes.fp32.lanes": 32, "pipes.fp32.latency": 18})


def test_a_fixed_l1_adds_to_shared_memory(tmp_path):
    gpu = read(tmp_path, GPGPUSIM + "-gpgpu_adaptive_cache_config 0")
    assert holds(gpu, {"l1.size": 132 * KIB, "shared.carveout": 100 * KIB})


def test_a_long_compressed_log_is_a_config(tmp_path):
    log = "GPGPU-Sim: Configuration options:\n" + GPGPUSIM + TRACE + "-kernel name = f\n" + "cycle = 1\n" * 300_000
    (tmp_path / "run.log.gz").write_bytes(gzip.compress(log.encode()))
    assert jm.gpu(tmp_path / "run.log.gz") == read(tmp_path, GPGPUSIM + TRACE)


@pytest.mark.parametrize("given", ["gpgpu-sim/configs/tested/X", "configs/tested/X", "configs/tested/X/trace.config"])
def test_the_two_files_as_accel_sims_checkout_keeps_them(tmp_path, given):
    for name, text in (
        ("gpgpu-sim/configs/tested/X/gpgpusim.config", GPGPUSIM),
        ("configs/tested/X/trace.config", TRACE),
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert holds(jm.gpu(tmp_path / given), {"sms": 10, "pipes.fp32.lanes": 128})


LATENCIES = "-gpgpu_l2_rop_latency 100\n-dram_latency 200\n"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("-gpgpu_cache:dl2 none", {"l2.size": 16 * KIB, "l2.latency": 371, "dram.latency": 371}),
        ("-gpgpu_cache:dl2_texture_only 1", {"l2.size": 16 * KIB, "l2.latency": 371}),
        ("-gpgpu_perfect_mem 1", {"l2.latency": 9, "dram.latency": 9, "dram.bandwidth": 1e16}),
        ("-gpgpu_simple_dram_model 1", {"dram.bandwidth": 3 * 32 * 2e9, "dram.efficiency": 1}),
        ("-gpgpu_simple_dram_model 1 -gpgpu_simple_dram_clock_multiplier 2", {"dram.bandwidth": 3 * 64 * 2e9}),
        ("-gpgpu_n_chiplet_partition 2", {"l2.partitions": 2, "l2.copies": 0}),
        ("-gpgpu_n_chiplet_partition 2 -gpgpu_perf_sim_memcpy 0", {"l2.copies": 1}),
        ("-gpgpu_perf_sim_memcpy 1", {"l2.copies": 1}),
        ("-gpgpu_clock_domains 1000:3000:2000:2000", {"l2.latency": 109, "crossbar.read_bandwidth": 16}),
        ("-gpgpu_gmem_skip_L1D 1", {"l1.global_loads": 2}),
        ("-gpgpu_max_insn_issue_per_warp 2", {"sm.issue_width": 2}),
        ("-gpgpu_cache:il1 N:8:128:4,L:R:f:N:L,S:2:48,4", {"icache.size": 4 * KIB}),
        ("-trace_opcode_latency_initiation_sp 2,2", {"pipes.fp32.lanes": 64, "pipes.fp16.lanes": 128}),
        ("-specialized_unit_3 1,2,8,4,4,T -trace_opcode_latency_initiation_spec_op_3 8,8", {"pipes.tensor.lanes": 512}),
    ],
)
def test_options_that_are_modelled(tmp_path, caplog, change, expected):
    assert holds(read(tmp_path, GPGPUSIM + TRACE + LATENCIES + change), expected)
    ignored = "".join(message for message in caplog.messages if "ignored" in message)
    assert change.split()[0] not in ignored


@pytest.mark.parametrize(
    "change",
    [
        "-gpgpu_TB_launch_latency 50",
        "-gpgpu_memory_partition_indexing 2",
        "-gpgpu_flush_l2_cache 1",
        "-gpgpu_cache:dl2 S:64:128:12,F:B:m:L:P,A:192:4,32:0,32",
        "-gpgpu_scheduler two_level_active:6:0:1",
        "-gpgpu_shmem_option 0,50,100",
        "-a_forks_own_option 1",
    ],
)
def test_any_other_option_is_named_as_ignored(tmp_path, caplog, change):
    read(tmp_path, GPGPUSIM + TRACE + "-gpgpu_runtime_stat 500\n-network_mode 2\n" + change)
    (note,) = (message for message in caplog.messages if "ignored" in message)
    assert change.split()[0] in note and "runtime_stat" not in note and "network_mode" not in note


def test_nothing_falls_back_in_silence(tmp_path, caplog):
    read(tmp_path, GPGPUSIM)
    assert re.search(r"absent, so as on rtx3070: .*-gpgpu_shader_cta", caplog.text) and "no trace.config" in caplog.text


def test_the_simulator_packs_registers_and_shared_memory(tmp_path):
    gpu = read(tmp_path, GPGPUSIM + "-gpgpu_shader_registers 65536")
    limits = jm.predict(profile_of([[numbered([])] * 8], registers=84, shared=51200), gpu).occupancy_limits
    assert (limits["sm.registers"][0], limits["shared.max_size"][0]) == (3, 2)


def test_a_copy_that_passes_l2_by_leaves_only_what_kernels_read(tmp_path):
    for launch in (1, 2):
        write_trace(tmp_path, launch=launch, loads=16)
    (tmp_path / "kernelslist.g").write_text("MemcpyHtoD,0x7f0000000000,8192\nkernel-1.traceg\nkernel-2.traceg\n")
    profile = jm.profile(tmp_path)
    for copies, sectors in ("fill", [0, 0]), ("bypass", [256, 0]):
        gpu = jm.gpu("v100").set({"l2.copies": copies})
        assert jm.predict(profile, gpu, warm=True).dram_read_sectors.tolist() == pytest.approx(sectors, abs=1)


def test_gcom_config(tmp_path):
    gpu = read(tmp_path, GCOM, "small.config")
    assert holds(gpu, {"sms": 12, "clock": 1.5e9, "sm.scheduler": 1, "pipes.fp32.lanes": 32, "capability": 70})
    assert holds(gpu, {"shared.max_size": 96 * KIB, "l2.latency": 200, "l2.bandwidth": 500})


def test_pptgpu_files_are_read_and_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "ISA/Volta.py": 'units_latency = {"fALU": 5, "dram_mem_access": 302}',
        "compute_capability/70.py": 'cc_configs = {"max_active_threads_per_SM": 1024}',
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    gpu = read(tmp_path, PPTGPU, "small.py")
    assert holds(gpu, {"sms": 40, "clock": 1.2e9, "l1.size": 128 * KIB, "l2.size": 4.5 * MIB, "l2.bandwidth": 1000})
    assert holds(gpu, {"pipes.fp32.latency": 5, "dram.latency": 302, "sm.max_warps": 32, "pipes.tensor.lanes": 0})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("sms", ["9**9**9**9", "1 << 10**12", "'a' * 10**12", "1/0", "open('f')", "-" * 5000 + "1"])
def test_pptgpu_arithmetic_is_bounded(tmp_path, sms):
    with pytest.raises(jm.InputError, match=r"num_SMs|nested|not valid Python"):
        read(tmp_path, PPTGPU.replace(": 40", f": {sms}"), "small.py")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("-gpgpu_n_clusters many", "-gpgpu_n_clusters is 'many'"),
        ("-gpgpu_n_clusters 0", "sms = 0 is out of bounds.*-gpgpu_n_clusters"),
        ("-gpgpu_clock_domains 1000:1000", "-gpgpu_clock_domains"),
        ("-gpgpu_cache:dl2 S:64", "expected a cache"),
        ("-trace_opcode_latency_initiation_sp 2,0", "is 0"),
    ],
)
def test_a_bad_option_is_named(tmp_path, change, words):
    with pytest.raises(jm.InputError, match=words):
        read(tmp_path, GPGPUSIM + change)


@pytest.mark.parametrize("name", FILES)
def test_windows_text_reads_alike(tmp_path, name):
    assert read(tmp_path, "\ufeff" + FILES[name].replace("\n", " \r\n"), name) == read(tmp_path, FILES[name], name)


@pytest.mark.parametrize("name", [*FILES, "mine.toml"])
def test_any_damage_gives_a_gpu_or_one_line(tmp_path, name):
    text = FILES.get(name, 'format = 1\nbase = "a100"\nsms = "x2"\n[l2]\nsize = { value = "3MiB", source = "s" }\n')
    tokens, dice, refused = re.findall(r"\w+|\W", text), random.Random(name), 0
    junk = ["", "0", "-1", "nan", "1e999", "9" * 5000, "\0", '"', "{", "[", "(", ":", ",", "\n", "é", "none", "="]
    for _ in range(150):
        damaged = list(tokens[: dice.choice([None, None, dice.randrange(1, len(tokens))])])
        for _ in range(dice.randint(1, 4)):
            damaged[dice.randrange(len(damaged))] = dice.choice(junk + tokens[:10])
        try:
            assert read(tmp_path, "".join(damaged), name)["sms"] >= 1
        except jm.InputError as error:
            assert name in str(error) and "\n" not in str(error)
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    ("path", "sms", "l2_mib", "gb_per_s"),
    [
        ("samples/configs/SM3_KEPLER_TITAN/gpgpusim.config", 14, 1.5, 288),
        ("samples/configs/SM6_TITANX/gpgpusim.config", 28, 3, 480),
        ("samples/configs/SM7_QV100/gpgpusim.config", 80, 6, 870),
        ("samples/configs/SM75_RTX2060/gpgpusim.config", 30, 3, 336),
        ("samples/configs/SM86_RTX3070/gpgpusim.config", 46, 4, 448),
        ("samples/configs/gcom/RTX2060.config", 30, 3, 336),
        ("samples/accelsim/v4_sm61_vectoradd/accelsim_log.txt", 20, 2, 320),
        ("corpus/simulated/logs/hash_probe.half_sms.log.xz", 15, 3, 336),
    ],
)
def test_real_files_give_their_cards_figures(shared, path, sms, l2_mib, gb_per_s):
    gpu = jm.gpu(shared / path)
    assert (gpu["sms"], gpu["l2.size"] / MIB, round(gpu["dram.bandwidth"] / 1e9)) == (sms, l2_mib, gb_per_s)


def test_a_real_log_shows_that_copies_miss_l2(shared):
    folder = shared / "samples/accelsim/v4_sm61_vectoradd"
    (kernel,) = jm.validate(folder, folder / "accelsim_log.txt", folder / "accelsim_log.txt").kernels
    assert kernel["warm"] and kernel["counters"]["l2_hit_rate"]["measured"] == 0
    assert kernel["counters"]["dram_read_sectors"]["predicted"] >= 800 / 32


def test_a_log_equals_the_config_that_it_ran(shared, caplog):
    config = jm.gpu(shared / "samples/configs/SM75_RTX2060")
    assert jm.gpu(shared / "corpus/simulated/logs/gemm_tiled.stock.log.xz") == config
    assert not caplog.messages  # it echoes every option that the simulator has, and each is accounted for


@pytest.mark.parametrize("workload", ["micro_chase_l1", "micro_chase_dram", "micro_latency_ffma", "micro_launch_floor"])
def test_a_config_gives_the_simulators_latencies(shared, workload):
    folder = shared / "corpus" / "simulated"
    with (folder / "results.csv").open() as file:
        (cycles,) = (float(row["cycles"]) for row in csv.DictReader(file) if row["workload"] == workload)
    gpu = jm.gpu(shared / "samples/configs/SM75_RTX2060")
    assert jm.predict(jm.profile(folder / "traces" / workload), gpu).cycles[0] == pytest.approx(cycles, rel=0.03)
