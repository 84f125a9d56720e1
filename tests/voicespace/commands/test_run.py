import pytest

import voicespace as vs
from tests.support import ROOT, cli
from voicespace.commands.run import read_study
from voicespace.engine.cluster import Cluster, Slurm

STUDY = """
workspace = "work"
seed = 3

[ingest]
corpus = "small"

[distances]
metrics = ["gmm"]

[select]
n = 2
random_lists = 100
output = "chosen.csv"

[[experiment]]
source = "s0001"
target = "s0002"
splits = 1
components = [1]
"""


def states(file):
    return dict(vs.run(file, dry_run=True).values)


@pytest.mark.slow
def test_a_dry_run_lists_what_a_run_then_computes(small, tmp_path):
    (file := tmp_path / "study.toml").write_text(STUDY)
    names = ["features", "distances/gmm", "selection/2", "experiment/s0001-s0002-paper-mfcc"]
    assert states(file) == dict.fromkeys(names, "to compute")
    assert not (tmp_path / "work").exists()
    results = dict(vs.run(file))
    assert results["select"].attrs["seed"] == 3
    assert results["report"] == str(tmp_path / "work/report.html")
    assert (tmp_path / "chosen.csv").exists()
    assert states(file) == dict.fromkeys(names, "done")
    file.write_text(STUDY.replace('["gmm"]', '["gmm"]\nsubtract_mean = false'))
    assert [name for name, state in states(file).items() if state != "done"] == names[1:3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("random_lists", "randomlists", r"\[select\]: randomlists is not a key. Did you mean random_lists\?"),
        ("[distances]", "[distance]", "Did you mean distances"),
        ("n = 2", 'n = "two"', "n is 'two'. Give one count above 0"),
        ('target = "s0002"', "", "needs target"),
        ('"small"', '"C:\\data"', "In a Windows path"),
        ("seed = 3", "[cluster]\njobs = 2", 'jobs need kind = "slurm"'),
        ("seed = 3", '[cluster]\nworkers = 2\nscheduler = "x"', "Give only one"),
        ("splits = 1", 'protocol = "disjiont"', "Did you mean disjoint"),
        ('["gmm"]', '["gnm"]', "Did you mean gmm"),
    ],
)
def test_a_mistake_is_named_before_anything_is_computed(small, tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(vs.InputError, match=message):
        vs.run(tmp_path / "study.toml")
    assert not (tmp_path / "work").exists()


def test_a_slurm_table(tmp_path):
    (tmp_path / "s.toml").write_text(STUDY + '[cluster]\nkind = "slurm"\njobs = 4\nworker_timeout = 9\n')
    assert read_study(tmp_path / "s.toml").cluster == Cluster(slurm=Slurm(jobs=4), worker_timeout=9)


def test_the_shipped_studies_have_the_papers_settings():
    neologos, accents, svqtree = (
        dict(read_study(ROOT / f"studies/{name}.toml").steps) for name in ("neologos", "accents", "svqtree")
    )
    assert (accents["ingest"].align, accents["distances"].published, accents["select"].n) == ("en", True, 200)
    assert (neologos["synth"].speakers, neologos["select"].n) == (1000, 200)
    assert (svqtree["experiment"].splits, svqtree["experiment"].components) == (16, [2, 4, 8, 16])


@pytest.mark.slow
def test_a_note_names_the_studys_workspace(small, tmp_path):
    (small / "s0001/copy.wav").write_bytes((small / "s0001/p001.wav").read_bytes())
    (tmp_path / "study.toml").write_text('workspace = "work"\n[ingest]\ncorpus = "small"')
    assert "`voicespace check work`" in cli("run", "study.toml", cwd=tmp_path).stdout
