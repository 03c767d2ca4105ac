"""How right the cache model is, and what reuse distances cost.

python bench/caches.py [oracle] [h200] [counts] [knees] [sampling] [distances] [--corpus FOLDER] [--worst N]

With no name, all of them. `oracle` needs numba and takes minutes the first time.
"""

import argparse
import csv
import time
from functools import cache
from pathlib import Path

import numpy as np

import jaxmodel as jm
from jaxmodel.profiles.pipeline.many_traces import profile_with
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.schema import flatten
from jaxmodel.study.caches.curves import over_sizes
from jaxmodel.text import quantity

MEASURED = Path(__file__).parent / "measured"
LARGEST_CARVEOUT = 233472
H200_CASES = [(132, 0), (132, LARGEST_CARVEOUT), (64, 0), (16, 0)]
FEWEST_SECTORS = 50_000  # below this, a kernel's code and constants, and noise, swamp the L2 and DRAM counters
COUNTERS = {
    "global_load_requests": ["t_requests_pipe_lsu_mem_global_op_ld"],
    "global_store_requests": ["t_requests_pipe_lsu_mem_global_op_st"],
    "global_load_sectors": ["t_sectors_pipe_lsu_mem_global_op_ld"],
    "global_store_sectors": ["t_sectors_pipe_lsu_mem_global_op_st"],
    "local_load_sectors": ["t_sectors_pipe_lsu_mem_local_op_ld"],
    "local_store_sectors": ["t_sectors_pipe_lsu_mem_local_op_st"],
    "atomic_sectors": ["t_sectors_pipe_lsu_mem_global_op_atom", "t_sectors_pipe_lsu_mem_global_op_red"],
}


class Corpus:
    def __init__(self, folder, worst):
        self.folder, self.worst = folder / "traces", worst
        self.workloads = sorted(path.name for path in self.folder.iterdir())
        self.names = np.array([name for name in self.workloads if not name.startswith("micro_")])
        self.traces = jm.open_traces([self.folder / name for name in self.names])

    def on(self, gpu, fidelities=None):
        """The applications' occupancy and traffic. Unlike `jm.cache`, this takes kernels that cannot launch."""
        profile = profile_with(self.traces, fidelities or [Fidelity()] * len(self.traces))
        fit, traffic = over_sizes(profile.arrays, gpu, False)
        return fit, {name: values[:, 0] for name, values in traffic["own"]._asdict().items()}

    def compare(self, label, found, true, relative=False, where=True):
        """One line: the mean and the largest error, in points or in per cent, and the applications furthest off."""
        errors = 100 * (found - true) / (np.maximum(true, 1) if relative else 1)
        rows = np.flatnonzero(~np.isnan(errors) & where)
        rows, unit = rows[np.argsort(-np.abs(errors[rows]))], "%" if relative else ""
        if len(rows):
            worst = ", ".join(f"{self.names[row]} {errors[row]:+.1f}" for row in rows[: self.worst])
            print(f"  {label:22}{len(rows):3} kernels, mean {np.abs(errors[rows]).mean():5.2f}{unit:1}  {worst}")

    def compare_traffic(self, found, true, where=True, busy=(True, True)):
        self.compare("L1 hit rate", found["l1_hit_rate"], true["l1_hit_rate"], where=where)
        self.compare("L2 hit rate", found["l2_hit_rate"], true["l2_hit_rate"], where=where & busy[0])
        self.compare("DRAM reads", found["dram_read_sectors"], true["dram_read_sectors"], True, where & busy[1])

    def simulated(self, gpus):
        """The oracle's figures on each GPU."""
        import cache_oracle

        fits = [self.on(gpu)[0] for gpu in gpus]
        counters = []
        for index, trace in enumerate(self.traces):
            geometries = [
                cache_oracle.Geometry(
                    *(int(gpu["sms"]), int(fit.resident[index])),
                    *(int(fit.l1_size[index] * round(gpu["l1.usable"], 2) / 128), int(gpu["l1.ways"])),
                    *(int(gpu["l2.size"] / 128), int(gpu["l2.ways"]), int(gpu["l2.partitions"])),
                    *(int(gpu["dram.fetch"]), round(float(gpu["l2.dirty_share"]), 2)),
                )
                for gpu, fit in zip(gpus, fits, strict=True)
            ]
            counters.append([list(result.values()) for result in cache_oracle.simulate(trace, geometries)])
        return [
            {"l1_hit_rate": l1_hits / l1, "l2_hit_rate": l2_hits / l2}
            | {"dram_read_sectors": reads, "dram_write_sectors": writes}
            for l1, l1_hits, l2, l2_hits, reads, writes in np.transpose(counters, (1, 2, 0))
        ]


def h200_with(sms, carveout):
    return jm.gpu("h200").set({"sms": sms, "shared.carveout": carveout})


@cache
def table(name):
    with (MEASURED / name).open(newline="") as file:
        return list(csv.DictReader(file))


def measured(names, sms, carveout):
    rows = {r["workload"]: r for r in table("h200.csv") if (int(r["sms"]), int(r["carveout"] or 0)) == (sms, carveout)}
    fields = "l1_hit_rate", "l2_hit_rate", "dram_read_sectors"
    return {field: np.array([float(rows.get(name, {}).get(field) or "nan") for name in names]) for field in fields}


def compare_with_h200(corpus, found, sms, carveout):
    true, own = measured(corpus.names, sms, carveout), corpus.on(h200_with(sms, carveout))[1]
    busy = own["l2_read_sectors"] + own["l2_write_sectors"] > FEWEST_SECTORS, true["dram_read_sectors"] > FEWEST_SECTORS
    corpus.compare_traffic(found, true, busy=busy)


def oracle(corpus):
    gpus = [jm.gpu(name) for name in ("h100", "v100", "rtx2060")]
    simulated = corpus.simulated([*gpus, *(h200_with(*case) for case in H200_CASES[:2])])
    for gpu, true in zip(gpus, simulated, strict=False):
        print(f"The model against the oracle, at {gpu.name} geometry")
        fit, found = corpus.on(gpu)
        corpus.compare_traffic(found, true, fit.refusal == 0)
        both = [figures["dram_read_sectors"] + figures["dram_write_sectors"] for figures in (found, true)]
        corpus.compare("DRAM reads and writes", *both, True, (fit.refusal == 0) & (both[1] > 0))
    for (sms, carveout), found in zip(H200_CASES, simulated[len(gpus) :], strict=False):
        print(f"The oracle against the H200, on {sms} SMs" + " with 28 KiB of L1" * bool(carveout))
        compare_with_h200(corpus, found, sms, carveout)


def h200(corpus):
    for sms, carveout in H200_CASES:
        print(f"The model against the H200, on {sms} SMs" + " with 28 KiB of L1" * bool(carveout))
        found = corpus.on(h200_with(sms, carveout))[1]
        compare_with_h200(corpus, found, sms, carveout)
        true = measured(corpus.names, sms, carveout)["dram_read_sectors"]
        corpus.compare("DRAM reads, however few", found["dram_read_sectors"], true, True)


def counts(corpus):
    print("Requests and sectors against the H200's counters")
    rows = dict(zip(corpus.workloads, (row for row in table("h200-ncu.csv") if row["ID"]), strict=True))
    analysis = jm.cache(corpus.traces, jm.gpu("h200"))
    for figure, counters in COUNTERS.items():
        cells = [
            [rows[name][f"l1tex__{counter}.sum"].replace(",", "") for counter in counters] for name in corpus.names
        ]
        true, found = np.array(cells, float).sum(axis=1), analysis.figures[figure]
        corpus.compare(figure, found, true, True, true + found > 0)


def knees(corpus):
    print("Hit rates of the capacity kernels: the model, the H200, and the size at which the model's curve turns")
    names = [name for name in corpus.workloads if name.startswith(("micro_l1_capacity", "micro_l2_capacity"))]
    analysis, true = jm.cache([corpus.folder / name for name in names], jm.gpu("h200")), measured(names, 132, 0)
    for index, (name, kernel) in enumerate(zip(names, analysis.kernels, strict=True)):
        level = name.split("_")[1]
        rates = f"{kernel[f'{level}_hit_rate']:6.1%} {true[f'{level}_hit_rate'][index]:6.1%}"
        print(f"  {name:24}{rates}  {', '.join(quantity(knee['size'], 'bytes') for knee in kernel[level]['knees'])}")


def sampling(corpus):
    gpu = jm.gpu("h200")
    fit, default = corpus.on(gpu)
    sampled, exact = (
        corpus.on(gpu, [Fidelity(sampling, 132, round(blocks)) for blocks in fit.resident.tolist()])[1]
        for sampling in (True, False)
    )
    print("Sampling on against off, in the H200's own interleaving")
    corpus.compare_traffic(sampled, exact)
    print("The default, with sampling and anchors, against --exact")
    corpus.compare_traffic(default, exact)
    trace = corpus.traces[corpus.names.tolist().index("hash_probe")]
    first, second = (flatten(build(trace, Fidelity()).arrays) for _ in range(2))
    print("Two profiles of hash_probe are", "equal" if all(map(np.array_equal, first, second)) else "DIFFERENT")


def distances(_):
    print("jm.reuse_distances, in CPU microseconds an access")
    random = np.random.default_rng(0)
    streams = {
        "uniform": lambda n: random.integers(0, n // 8, n),
        "cyclic": lambda n: np.arange(n) % (n // 8),
        "skewed": lambda n: (n * random.random(n) ** 8).astype(np.int64),
    }
    for name, make in streams.items():
        costs = []
        for power, repeats in ((6, 5), (7, 2), (8, 1)):
            addresses, best = make(10**power), np.inf
            for _ in range(repeats):
                start = time.process_time()
                jm.reuse_distances(addresses)
                best = min(best, time.process_time() - start)
            costs.append(f"{best * 1e6 / len(addresses):.3f} at 10^{power}")
        print(f"  {name:9}{', '.join(costs)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (oracle, h200, counts, knees, sampling, distances)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--corpus", type=Path, default=Path(__file__).parents[2] / "shared" / "corpus")
    parser.add_argument("--worst", type=int, default=3, help="applications to name on each line")
    arguments = parser.parse_args()
    loaded = Corpus(arguments.corpus, arguments.worst)
    for part in arguments.parts:
        parts[part](loaded)
