"""The user's choice of where to compute."""

from collections.abc import Sequence
from dataclasses import dataclass

from voicestore.errors import InputError

WORKER_TIMEOUT = 60.0


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """The jobs to keep in a SLURM queue. Each runs one worker a core."""

    jobs: int = 1
    cores: int = 1
    memory: str = "2GB"
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    log_directory: str | None = None
    directives: Sequence[str] = ()
    prologue: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("jobs", "cores"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give 1 or more.")


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Where to compute.

    With nothing set, a step of few tasks runs on threads, and one of many starts a local worker a core.

    Attributes:
        workers: Compute in this many local worker processes.
        scheduler: The address of a running Dask scheduler to compute on.
        scheduler_file: The scheduler file of a running Dask scheduler to compute on.
        slurm: Compute in SLURM jobs.
        worker_timeout: Seconds to wait for a worker. Default: 60, or an hour on SLURM.
        dashboard: Serve Dask's dashboard on loopback, where any user of this machine can see it.
    """

    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    slurm: Slurm | None = None
    worker_timeout: float | None = None
    dashboard: bool = False

    def __post_init__(self) -> None:
        kinds = ("workers", "scheduler", "scheduler_file", "slurm")
        if len(given := [kind for kind in kinds if getattr(self, kind) is not None]) > 1:
            raise InputError(f"{' and '.join(given)} each say where to compute. Give only one.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers is {self.workers}. Give 1 or more.")
        if self.worker_timeout is not None and not self.worker_timeout > 0:
            raise InputError(f"worker_timeout is {self.worker_timeout:g}. Give a number of seconds above 0.")
        if self.dashboard and (self.scheduler or self.scheduler_file):
            raise InputError("A running scheduler serves its own dashboard. Leave the dashboard option out.")

    @property
    def asks_for_workers(self) -> bool:
        """Whether even short work must go to workers.

        It must if any setting other than `worker_timeout` is given.
        """
        return any((self.workers, self.scheduler, self.scheduler_file, self.slurm, self.dashboard))

    @property
    def wait_seconds(self) -> float:
        """How long to wait while there is no worker. The default on SLURM is an hour.

        That is `worker_timeout` if it is given. Elsewhere the default is `WORKER_TIMEOUT` seconds.
        """
        return self.worker_timeout or (3600.0 if self.slurm else WORKER_TIMEOUT)
