"""Each fault ends in the bits of an undisturbed run, or in a clear error with every result intact."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import voicespace as vs
from tests.support import ROOT, VOICESPACE, assert_same_bits, cli, flip_a_bit, snapshot, started, wait_for
from voicespace.commands.distances import computing

slow = pytest.mark.slow
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a file system needs root")
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}


def until_begun(run, workspace, pattern):
    """Stop a run's processes as soon as it has written a file like this."""
    file = wait_for(lambda: next(workspace.glob(pattern), None) or run.poll() is not None)
    assert isinstance(file, Path), run.stderr.read()
    os.killpg(run.pid, signal.SIGSTOP)
    return file


@slow
def test_the_client_killed_in_each_stage(study_file, assert_undisturbed):
    work = study_file.parent / "work"
    for kind, pattern in (
        ("features", "results/features-*/mfcc/c/*/0"),
        ("labels", "scratch/labels-*/*.part"),
        ("distances", "scratch/distances-*/models-*.part"),
        ("selection", "scratch/selection-*/*.part"),
        ("experiment", "scratch/experiment-*/splits-*.part"),
    ):
        with started(*VOICESPACE, "run", study_file, "--workers=1", **PIPES) as run:
            until_begun(run, work, pattern)
        states = vs.status(work)
        # Until the labels are in, the corpus holds files that have not been ingested.
        expected = [["features", "waiting"], ["measures", "waiting"]] * (kind == "labels") + [
            [kind, "unfinished"]
        ]
        # The metrics are computed together, so several distances may be unfinished.
        not_current = states[states.state != "current"][["name", "state"]].drop_duplicates()
        assert not_current.values.tolist() == expected
    cli("run", study_file)
    assert_undisturbed(work)
    assert not list(work.glob("scratch/*")) + list(work.glob("results/**/*.partial"))


@pytest.mark.slow
def test_after_kill_9_only_the_missing_and_damaged_tiles_are_computed(corpus, study, tmp_path, monkeypatch):
    vs.ingest(corpus, tmp_path)
    with started(*VOICESPACE, "distances", tmp_path, "--metric=dtw", **PIPES) as run:
        scratch = until_begun(run, tmp_path, "scratch/distances-*/tiles-3*.part").parent
    with pytest.raises(vs.InputError, match="no distances yet"):
        vs.open_result(tmp_path, "distances")
    # The first of these parts is no tile.
    done = sorted(scratch.glob("tiles-[1-9]*.part"))
    flip_a_bit(done[0])
    computed, compare = [], computing.compare
    monkeypatch.setattr(computing, "compare", lambda *arguments: computed.append(1) or compare(*arguments))
    vs.distances(tmp_path, metrics="dtw")
    assert_same_bits(*(vs.open_result(folder, "distances/dtw") for folder in (tmp_path, study)))
    assert len(computed) == 6 - len(done) + 1


@slow
def test_a_kill_in_the_middle_of_an_update_loses_nothing(corpus, tmp_path):
    shutil.copytree(corpus, audio := tmp_path / "audio", ignore=shutil.ignore_patterns("s00?5"))
    vs.ingest(audio, work := tmp_path / "work")
    vs.distances(work, metrics="dtw")
    before, calm = snapshot(work / "results"), shutil.copytree(work, tmp_path / "calm")
    shutil.copytree(
        corpus,
        audio,
        ignore=lambda folder, names: [] if folder.endswith("5") else [n for n in names if n[-1] != "5"],
        dirs_exist_ok=True,
    )
    for words, pattern in (
        (["ingest", audio, work], "scratch/features-*/packing-*.part"),
        (["ingest", audio, work], "scratch/labels-*/reading-*.part"),
        (["distances", work, "--metric=dtw"], "scratch/distances-*/models-*.part"),
    ):
        if words[0] == "distances":
            vs.ingest(audio, work)
        with started(*VOICESPACE, *words, "--workers=1", **PIPES) as run:
            until_begun(run, work, pattern)
        assert (vs.status(work).state == "unfinished").sum() == 1
        assert before.items() <= snapshot(work / "results").items()
    vs.ingest(audio, calm)
    updated, expected = (vs.distances(folder, metrics="dtw") for folder in (work, calm))
    assert updated.attrs["stores"]["dtw"]["computed_speakers"] == 4
    assert_same_bits(updated, expected)
    for name in ("features", "labels"):
        assert_same_bits(vs.open_result(work, name), vs.open_result(calm, name))


@slow
def test_a_worker_killed(study_file, assert_undisturbed):
    work = study_file.parent / "work"
    with started(*VOICESPACE, "run", study_file, "--workers=2", **PIPES) as run:
        until_begun(run, work, "scratch/distances-*/background-0*.part")
        workers = [child for child in run.children() if "spawn_main" in " ".join(child.cmdline())]
        assert len(workers) == 2
        workers[0].kill()
        os.killpg(run.pid, signal.SIGCONT)
        assert run.wait(240) == 0, run.stderr.read()
    assert_undisturbed(work)


@slow
def test_a_worker_killed_during_select(crowd_file, assert_chosen_as_on_threads):
    words = ["select", "work", "-n", 100, "--embeddings=voices.npz", "--random-lists=500", "--workers=2"]
    with started(*VOICESPACE, *words, cwd=crowd_file.parent, **PIPES) as run:
        until_begun(run, crowd_file.with_name("work"), "scratch/selection-*/neighbours-*.part")
        next(child for child in run.children() if "spawn_main" in " ".join(child.cmdline())).kill()
        os.killpg(run.pid, signal.SIGCONT)
        assert run.wait(240) == 0, run.stderr.read()
    assert_chosen_as_on_threads()


@slow
def test_ctrl_c_stops_everything_quietly(study_file, assert_undisturbed):
    work = study_file.parent / "work"
    with started(
        *VOICESPACE,
        "run",
        study_file,
        "--workers=2",
        preexec_fn=lambda: signal.signal(2, signal.SIG_DFL),
        **PIPES,
    ) as run:
        until_begun(run, work, "scratch/distances-*/background-0*.part")
        children = run.children(recursive=True)
        for number in (signal.SIGINT, signal.SIGCONT):
            os.killpg(run.pid, number)
        assert "Traceback" not in run.communicate(timeout=60)[1]
        assert run.returncode == 130
        wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
    vs.run(study_file)
    assert_undisturbed(work)


@slow
def test_two_runs_at_once(study_file, assert_undisturbed):
    command = [*VOICESPACE, "run", study_file, "--verbose"]
    with started(*command, **PIPES) as first:
        until_begun(first, study_file.parent / "work", "scratch/features-*/*.part")
        with started(*command, **PIPES) as second:
            assert any("Another run holds features-" in line for line in second.stderr)
            os.killpg(first.pid, signal.SIGCONT)
            log = first.communicate(timeout=240)[1] + second.communicate(timeout=240)[1]
    assert (first.returncode, second.returncode) == (0, 0), log
    # Each result is computed by one run, and found done by the other.
    assert log.count("distances/dtw: already computed") == 1
    assert_undisturbed(study_file.parent / "work")


@slow
@needs_root
def test_a_full_disk(corpus, study_file, assert_undisturbed):
    (work := study_file.parent / "work").mkdir()
    vs.ingest(corpus, ingested := work.with_name("ingested"))
    mount = f"mount -t tmpfs -o size=8m none {work}"
    script = f"{mount} && cp -a {ingested}/. {work} && echo ready && exec sleep infinity"
    with started("unshare", "-m", "sh", "-c", script, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "ready\n"
        inside = ["nsenter", "-t", str(holder.pid), "-m"]
        full = subprocess.run([*inside, *VOICESPACE, "run", study_file], capture_output=True, text=True)
        assert full.returncode == 1
        assert "Traceback" not in full.stderr
        assert "No space left on device" in full.stderr.splitlines()[-1]
        subprocess.check_call([*inside, "cp", "-a", work, work.with_name("larger")])
    work.rmdir()
    work.with_name("larger").rename(work)
    assert_undisturbed(work, ["features", "labels"])
    vs.run(study_file)
    assert_undisturbed(work)


@slow
@needs_root
def test_a_read_only_installation(small, tmp_path):
    for package in ("pipeline/voicespace", "storage/voicestore"):
        target = tmp_path / "site" / Path(package).name
        shutil.copytree(ROOT / package, target, ignore=shutil.ignore_patterns("__pycache__"))
    site, before = tmp_path / "site", snapshot(tmp_path / "site")
    env = os.environ | {"PYTHONPATH": str(site), "HOME": str(site), "XDG_CACHE_HOME": str(site)}
    env.pop("NUMBA_CACHE_DIR", None)
    script = f"import voicespace as v; v.ingest('{small}', 'a'); v.distances('a'); print(v.__file__)"
    read_only = ["unshare", "-m", "sh", "-c", f'mount --bind -o ro {site} {site} && exec "$@"', "-"]
    used = subprocess.check_output([*read_only, sys.executable, "-c", script], env=env, cwd=tmp_path)
    assert used.decode().startswith(str(site))
    assert snapshot(site) == before
    vs.ingest(small, tmp_path / "b")
    assert_same_bits(vs.open_result(tmp_path / "a", "distances"), vs.distances(tmp_path / "b"))
