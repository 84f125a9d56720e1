"""Keep a number of worker jobs in a SLURM queue.

dask-jobqueue starts the scheduler and writes the job script. Jobs are submitted here, since it replaces
only those of one core, and says nothing when SLURM refuses a job or a job fails at once.
"""

import itertools
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import SchedulerPlugin, Security

from voicespace.engine.cluster.settings import Slurm
from voicespace.engine.cluster.workers import log
from voicestore.errors import ClusterError, InputError, require

# A busy controller should not be asked more often.
SECONDS_BETWEEN_QUERIES = 15.0
_TRIES = 3


@contextmanager
def slurm_cluster(
    slurm: Slurm, scheduler: dict[str, Any], preload: str
) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Start a scheduler, and keep its worker jobs in the SLURM queue during a `with` block.

    Yield the Dask cluster, and a function that raises `ClusterError` once its jobs keep failing.

    Jobs that end are replaced, and all are cancelled when the block ends. `scheduler` holds the scheduler's
    options, and `preload` is code that each worker runs at its start.
    """
    with _temporary_keys() as security, _scheduler(slurm, scheduler, preload, security) as cluster:
        logs = os.path.abspath(slurm.log_directory or ".")
        jobs = _Jobs(cluster, slurm.jobs, logs)
        done = threading.Event()

        def tend() -> None:
            while not done.wait(1):
                jobs.tend()

        keeper = threading.Thread(target=tend, daemon=True)
        try:
            jobs.top_up()
            keeper.start()
            yield cluster, jobs.check
        finally:
            done.set()
            if keeper.is_alive():
                keeper.join()
            jobs.cancel_all()


@contextmanager
def _temporary_keys() -> Iterator[Security]:
    """Yield Dask security settings with new TLS keys, kept in a temporary file in the current folder.

    Jobs read the keys from that file, which only this user may read. They are needed because whoever reaches
    a scheduler can run code on it, and a cluster's network is shared.
    """
    made = Security.temporary()
    with tempfile.NamedTemporaryFile("w", prefix=".voicespace-keys-", dir=".") as file:
        file.write(made.tls_worker_key + made.tls_worker_cert)
        file.flush()
        kinds = [
            f"tls_{role}_{kind}" for role in ("client", "scheduler", "worker") for kind in ("key", "cert")
        ]
        paths = dict.fromkeys(["tls_ca_file", *kinds], os.path.basename(file.name))
        yield Security(require_encryption=True, **paths)


def _scheduler(slurm: Slurm, options: dict[str, Any], preload: str, security: Security) -> Any:
    """Create a dask-jobqueue `SLURMCluster` with these settings. It submits no jobs.

    The log folder is created if one is given. Raise `ClusterError` if `sbatch` is not on the PATH, and
    `InputError` if the settings cannot be used.
    """
    jobqueue = require("dask_jobqueue", extra="slurm")
    if shutil.which("sbatch") is None:
        raise ClusterError("sbatch is not on the PATH. Run this on a node that can submit SLURM jobs.")
    logs = []
    if slurm.log_directory:
        os.makedirs(slurm.log_directory, exist_ok=True)
        # SLURM reads % as the start of a pattern.
        stem = os.path.join(os.path.abspath(slurm.log_directory).replace("%", "%%"), "voicespace-%J")
        logs = [f"--output={shlex.quote(stem + '.out')}", f"--error={shlex.quote(stem + '.err')}"]
    try:
        # dask-jobqueue quotes nothing, so each path is quoted here, or else relative to this folder.
        return jobqueue.SLURMCluster(
            job_name="voicespace",
            cores=slurm.cores,
            processes=slurm.cores,
            memory=slurm.memory,
            walltime=slurm.walltime,
            queue=slurm.queue,
            account=slurm.account,
            interface=slurm.interface,
            python=shlex.quote(sys.executable),
            job_extra_directives=[*logs, *slurm.directives],
            job_script_prologue=[*slurm.prologue, f"cd {shlex.quote(os.getcwd())}"],
            worker_extra_args=["--no-dashboard", "--preload", shlex.quote(preload)],
            scheduler_options=options,
            security=security,
            silence_logs=logging.CRITICAL,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The SLURM settings cannot be used: {error}. Check memory and interface."
        ) from error


@dataclass
class _Job:
    """A submitted SLURM job."""

    id: str
    # When one of its workers was last connected, if ever.
    seen: float | None = None


class _Jobs(SchedulerPlugin):
    """The jobs that are queued or running, by the name that their workers take."""

    def __init__(self, cluster: Any, wanted: int, logs: str) -> None:
        self._cluster = cluster
        self._wanted = wanted
        self._logs = logs
        self._script: str = cluster.job_script()
        self._jobs: dict[str, _Job] = {}
        self._names = (f"job{number}" for number in itertools.count())
        self._asked = time.monotonic()
        # Why jobs have brought no workers, since the end of the last one that did.
        self._failures: list[str] = []
        cluster.scheduler.add_plugin(self)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """Record that a job's worker has connected. The scheduler calls this, so no worker is missed."""
        if job := self._jobs.get(_job_of(scheduler.workers[worker].name)):
            job.seen = time.monotonic()

    @property
    def _has_given_up(self) -> bool:
        """Whether too many jobs in a row have failed for more to be submitted.

        The limit is `_TRIES` failures for each wanted job.
        """
        return len(self._failures) >= _TRIES * self._wanted

    def check(self) -> None:
        """Raise `ClusterError` if jobs have kept failing and none is left in the queue."""
        if self._has_given_up and not self._jobs:
            raise ClusterError(f"{self._failures[-1]} Then run the command again: finished work is kept.")

    def top_up(self) -> None:
        """Submit jobs with sbatch until the wanted number is queued or running.

        Raise `ClusterError` if SLURM refuses a job.
        """
        while len(self._jobs) < self._wanted:
            name = next(self._names)
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as script:
                script.write(self._script.replace("--name dummy-name", f"--name {name}"))
                script.flush()
                answer = subprocess.run(["sbatch", script.name], capture_output=True, text=True)
            if answer.returncode or not (number := re.search(r"job (\d+)|^(\d+)", answer.stdout, re.M)):
                reason = " ".join((answer.stderr or answer.stdout).split())
                raise ClusterError(f"SLURM refused a job ({reason}). Check the [cluster] settings.")
            self._jobs[name] = _Job(number[1] or number[2])

    def tend(self) -> None:
        """Replace the jobs whose workers have gone, and those that left the queue without bringing any.

        A job is cancelled once it has had no worker for Dask's `lost-worker-timeout`. Otherwise the queue is
        checked only every `SECONDS_BETWEEN_QUERIES`. A refused job is logged and counted as a failure, and no
        job is submitted after too many failures.
        """
        now = time.monotonic()
        workers = list(self._cluster.scheduler_info["workers"].values())
        connected = {_job_of(worker["name"]) for worker in workers}
        # Time for a job to restart a worker that died.
        grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        is_due = now - self._asked > SECONDS_BETWEEN_QUERIES
        for name, job in list(self._jobs.items()):
            if name in connected:
                job.seen = now
            elif job.seen is not None and now - job.seen > grace:
                _cancel(self._jobs.pop(name))
                self._failures = []
                is_due = True
        if is_due:
            self._asked = now
            self._drop_ended()
            try:
                if not self._has_given_up:
                    self.top_up()
            except (ClusterError, OSError) as error:
                self._failures.append(str(error))
                log.warning("%s", error)

    def _drop_ended(self) -> None:
        """Forget the jobs that left the queue before any worker connected, and count them as failures."""
        awaited = {name: job for name, job in self._jobs.items() if job.seen is None}
        if awaited and (queued := _queued()) is not None:
            for name, job in awaited.items():
                if job.id not in queued:
                    self._failures.append(
                        f"SLURM jobs keep ending before their workers connect. See the log of job {job.id} "
                        f"in {self._logs}. Check the interface, and that nodes share this folder and Python."
                    )
                    del self._jobs[name]

    def cancel_all(self) -> None:
        """Cancel every queued or running job."""
        while self._jobs:
            _cancel(self._jobs.popitem()[1])


def _job_of(worker: object) -> str:
    """Return the name of a worker's job, such as `job3` for the worker `job3-0`."""
    return str(worker).partition("-")[0]


def _cancel(job: _Job) -> None:
    """Cancel a job with scancel. It is no error if the job has ended already."""
    subprocess.run(["scancel", job.id], capture_output=True)


def _queued() -> list[str] | None:
    """Return the ids of this user's jobs in the queue, or None if SLURM does not answer."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["squeue", "--noheader", "--all", "--format=%A", f"--user={os.getuid()}"]
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    return None
