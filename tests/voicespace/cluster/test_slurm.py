"""On a real SLURM of one node."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voicespace as vs
from tests.support import ROOT, VOICESPACE, started, wait_for
from tests.voicespace.cluster import servers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("slurmctld") or os.geteuid() != 0,
        reason="a one-node SLURM needs slurmctld, and root",
    ),
]

# Runs tasks that wait for the file `go`, with the settings that it is given.
WAITING = """
import os, pathlib, sys, time
import dask
import voicespace as vs
from voicespace.engine import cluster
from voicespace.engine.cluster import slurm

def task():
    pathlib.Path(f"began-{os.environ['SLURM_JOB_ID']}-{os.getpid()}").touch()
    while not os.path.exists("go"):
        time.sleep(0.05)
    return os.environ["SLURM_JOB_ID"]

slurm.SECONDS_BETWEEN_QUERIES = 0
dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"})
try:
    with vs.connect(vs.Cluster(slurm=vs.Slurm(interface="lo", SETTINGS), worker_timeout=90)):
        print(*cluster.run("", [task] * 2))
except (vs.ClusterError, vs.InputError) as error:
    print(error)
"""


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    with servers.slurm(tmp_path_factory.mktemp("slurm")) as words:
        yield words


def waiting(inside, folder, settings):
    script = WAITING.replace("SETTINGS", settings)
    return started(*inside, sys.executable, "-c", script, cwd=folder, stdout=subprocess.PIPE)


def queued(inside):
    query = ["squeue", "--noheader", "--format=%i", "--states=PENDING,RUNNING"]
    return subprocess.check_output([*inside, *query], text=True).split()


def test_a_job_of_two_cores_is_replaced(inside, tmp_path):
    with waiting(inside, tmp_path, "cores=2") as run:
        wait_for(lambda: list(tmp_path.glob("began-*")))
        (first,), (keys,) = queued(inside), tmp_path.glob(".voicespace-keys-*")
        assert keys.stat().st_mode & 0o777 == 0o600
        subprocess.check_call([*inside, "scancel", first])
        second = str(int(first) + 1)
        wait_for(lambda: list(tmp_path.glob(f"began-{second}-*")))
        (tmp_path / "go").touch()
        assert run.communicate(timeout=60)[0].split() == [second] * 2
    assert len(list(tmp_path.glob("slurm-*.out"))) == 2
    assert not queued(inside)
    assert not keys.exists()


def test_a_job_cancelled_while_it_waits_is_replaced(inside, tmp_path):
    (tmp_path / "go").touch()
    with waiting(inside, tmp_path, "directives=['--hold']") as run:
        (first,) = wait_for(lambda: queued(inside))
        subprocess.check_call([*inside, "scancel", first])
        (second,) = wait_for(lambda: set(queued(inside)) - {first})
        subprocess.check_call([*inside, "scontrol", "release", second])
        assert run.communicate(timeout=60)[0].split() == [second] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("queue='absent'", "invalid partition"),
        ("prologue=['exit 1']", "keep ending before their workers connect"),
        ("memory='plenty'", "plenty"),
    ],
)
def test_jobs_that_cannot_run_are_an_error_that_says_why(inside, tmp_path, settings, message):
    with waiting(inside, tmp_path, settings) as run:
        assert message in run.communicate(timeout=60)[0]


def test_a_study_and_a_python_whose_paths_a_shell_would_split(inside, short_study, assert_as_on_threads):
    folder = short_study.parent
    (folder / "my env").symlink_to(sys.prefix)
    python = folder / "my env" / Path(sys.executable).relative_to(sys.prefix)
    table = '[cluster]\nkind = "slurm"\ninterface = "lo"\nlog_directory = "my logs"\nworker_timeout = 90\n'
    short_study.write_text(short_study.read_text() + table)
    subprocess.run([*inside, python, "-m", "voicespace", "run", short_study], cwd=folder, check=True)
    assert sorted(log.suffix for log in (folder / "my logs").iterdir()) == [".err", ".out"]
    assert_as_on_threads(short_study)


def test_select_runs_in_a_job(inside, crowd_file, assert_chosen_as_on_threads):
    table = '[cluster]\nkind = "slurm"\ninterface = "lo"\nworker_timeout = 90\n'
    crowd_file.write_text(crowd_file.read_text() + table)
    subprocess.run([*inside, *VOICESPACE, "run", crowd_file], cwd=crowd_file.parent, check=True)
    assert list(crowd_file.parent.glob("slurm-*.out"))
    assert_chosen_as_on_threads()


def test_the_sbatch_script_runs_a_study(inside, short_study, assert_as_on_threads):
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    submit = ["sbatch", "--cpus-per-task=2", "--mem=4G", ROOT / "deploy/study.sbatch", short_study]
    subprocess.run([*inside, *submit], cwd=short_study.parents[1], env=env, check=True)
    wait_for(lambda: not queued(inside), 240)
    assert_as_on_threads(short_study)


def test_no_jobs_or_no_cores_is_refused():
    for name in ("jobs", "cores"):
        with pytest.raises(vs.InputError, match=f"{name} is 0"):
            vs.Slurm(**{name: 0})
