"""Work stays in this process until workers are worth their start-up."""

import logging
import os
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
from distributed import Client

import voicespace as vs
from voicespace.engine import cluster
from voicespace.engine.cluster import progress, threads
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
def test_long_work_moves_to_workers_and_each_task_runs_once(monkeypatch, tmp_path):
    monkeypatch.setattr(threads, "START_UP_SECONDS", 0.1)
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)

    def hold_the_gil(number, home=os.getpid()):  # noqa: B008
        (tmp_path / str(number)).touch(exist_ok=False)
        until = time.thread_time() + 0.03 * (os.getpid() == home)
        while time.thread_time() < until:
            pass
        return number, os.getpid()

    with vs.connect():
        numbers, places = zip(*cluster.run("", [partial(hold_the_gil, k) for k in range(60)]), strict=True)
        assert cluster.run("", [os.getpid]) != [os.getpid()]
    assert numbers == tuple(range(60))
    assert places[0] == os.getpid() != places[-1]


@pytest.mark.parametrize(
    ("tasks", "busy_cores", "cores", "saved"),
    [
        (100, 1, 4, 45),
        (100, 4, 4, 0),
        (100, 0.2, 1, 0),
        (2, 1, 64, 30),
        (1, 1, 64, 0),
        (0, 1, 4, 0),
    ],
)
def test_what_workers_would_save_on_a_minute_of_work(tasks, busy_cores, cores, saved):
    found = threads.seconds_saved(
        work=60, tasks=tasks, threads=min(cores, 4), busy_cores=busy_cores, cores=cores
    )
    assert found == saved


def test_workers_also_save_the_time_that_threads_spend_passing_the_lock():
    assert threads.seconds_saved(work=60, tasks=100, threads=2, busy_cores=1.5, cores=2) == pytest.approx(20)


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
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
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
