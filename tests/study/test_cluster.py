"""A real scheduler and two worker processes, on loopback."""

import os
import signal
import socket

import pytest

import jaxmodel as jm
from jaxmodel.study.explore import cluster as clusters
from jaxmodel.study.explore import sweep as sweeps

distributed = pytest.importorskip("distributed")

KERNELS = ["example:gemm_tiled", "example:saxpy"]


@pytest.fixture(scope="module")
def executor():
    with (
        distributed.LocalCluster(n_workers=2, **clusters.LOCAL_OPTIONS) as local,
        jm.cluster(local.scheduler_address) as executor,
    ):
        yield executor


def test_nothing_listens_beyond_loopback(executor):
    import psutil

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [c for process in processes for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}


@pytest.mark.slow
def test_results_equal_local_ones_even_if_a_worker_is_killed(executor, mix, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "CHUNK_PAIRS", 1)
    gpu, vary = jm.gpu("a100"), {"sms": range(1, 5001)}
    local = jm.sweep(mix, gpu, vary)
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path))  # so that the workers have the profiling to do
    profile = jm.profile(KERNELS, executor=executor)
    victims = list(executor.client.run(os.getpid).values())[:1]

    def kill_midway(done, total):
        if done >= total / 4 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    assert jm.sweep(profile, gpu, vary, executor=executor, progress=kill_midway) == local
    assert not victims


def test_an_absent_scheduler_gets_one_line(monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with (
            pytest.raises(jm.InputError, match="no Dask scheduler"),
            jm.cluster("tcp://{}:{}".format(*reserved.getsockname())),
        ):
            pass
