"""Few tasks run in this process, and many on workers."""

import logging
import os
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
from dask.utils import key_split
from distributed import Client, get_worker

import voicespace as vs
from voicespace.engine import cluster
from voicespace.engine.cluster import workers
from voicespace.engine.cluster.connection import current_connection


def test_short_work_neither_imports_nor_starts_a_cluster():
    script = """
import os, sys
from voicespace.engine import cluster
assert not {"dask", "numpy", "rich"} & set(sys.modules)
with cluster.connect():
    assert cluster.run("", [os.getpid] * 50) == [os.getpid()] * 50
assert "distributed" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_many_tasks_go_to_workers_a_few_at_a_time_and_each_runs_once(monkeypatch, tmp_path):
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    ahead = {}

    def task(number):
        (tmp_path / str(number)).touch(exist_ok=False)
        return number, os.getpid()

    class Call(int):
        def __reduce__(self):
            """A call is pickled as it is sent."""
            ahead.setdefault(self, self - len(list(tmp_path.iterdir())))
            return partial, (task, int(self))

    with vs.connect():
        numbers, places = zip(*cluster.run("", list(map(Call, range(200)))), strict=True)
        assert cluster.run("", [os.getpid]) != [os.getpid()]
    assert numbers == tuple(range(200))
    assert os.getpid() not in places
    assert len(ahead) == 200
    assert max(ahead.values()) < 16


def test_an_error_stops_the_tasks_that_have_not_begun():
    before, begun = threading.active_count(), []

    def task(number):
        begun.append(number)
        time.sleep(0.01 * bool(number))
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        cluster.run("", [partial(task, k) for k in range(5000)])
    assert len(begun) < 5000
    assert threading.active_count() <= before


def test_off_a_terminal_only_long_work_is_logged(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "voicespace")
    cluster.run("short", [int] * 3)
    assert not caplog.records
    monkeypatch.setattr(workers, "SECONDS_BETWEEN_LINES", -1)
    cluster.run("long", [int] * 2)
    assert caplog.record_tuples == [("voicespace.progress", logging.INFO, "long: 1 of 2, about 0:00:00 left")]


def test_a_local_cluster_admits_only_its_own_client_and_serves_no_page():
    with vs.connect(vs.Cluster(workers=1)):
        worker, limit = cluster.run("", [os.getpid, lambda: os.environ["VECLIB_MAXIMUM_THREADS"]])
        assert worker != os.getpid()
        assert limit == "1"
        started = current_connection().workers.client.cluster
        (nanny,) = started.workers.values()
        sockets = [s for pid in (os.getpid(), worker) for s in psutil.Process(pid).net_connections()]
        listening = {f"tls://{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == "LISTEN"}
        assert listening == {started.scheduler_address, nanny.address, nanny.worker_address}
        assert all(address.startswith("tls://127.0.0.1:") for address in listening)
        with (
            pytest.raises(vs.ClusterError, match="Cannot reach"),
            vs.connect(
                vs.Cluster(scheduler=started.scheduler_address.replace("tls", "tcp"), worker_timeout=0.5)
            ),
        ):
            cluster.run("", [os.getpid])


@pytest.mark.slow
def test_the_api_uses_the_callers_client():
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        assert cluster.run("", [os.getpid]) == list(client.run(os.getpid).values())
    assert cluster.run("", [os.getpid]) == [os.getpid()]


@pytest.mark.slow
def test_steps_that_run_together_share_the_workers_and_name_their_tasks(tmp_path):
    def meet(own, other):
        (tmp_path / own).touch()
        deadline = time.monotonic() + 60
        while not (tmp_path / other).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return (tmp_path / other).exists(), key_split(get_worker().get_current_task())

    steps = [
        partial(cluster.run, "first", [int]),
        partial(cluster.run, "distances/dtw: tiles", [partial(meet, "a", "b")]),
        partial(cluster.run, "selection/top-20: neighbours", [partial(meet, "b", "a")]),
    ]
    with vs.connect(vs.Cluster(workers=2)):
        assert cluster.threads() == 2
        assert cluster.together("", steps) == [
            [0],
            [(True, "distances/dtw: tiles")],
            [(True, "selection/top 20: neighbours")],
        ]
        with pytest.raises(ZeroDivisionError):
            cluster.together("", [steps[0], partial(cluster.run, "", [lambda: 1 / 0])])
