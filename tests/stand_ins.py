"""Small stand-ins for what an example of the manual expects its reader to have.

Each is a context that writes files into the current folder, and may yield texts to replace in the example.
When the example has run, it checks what the example made.
"""

import json
import lzma
import os
import shlex
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import soundfile

import voicespace as vs
from tests.models import tiny_onnx
from tests.oracles.sessions import join, real_takes
from tests.support import ROOT, cli
from tests.voicespace.cluster import servers


def replaced(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def run_inside(*program):
    """The replacement that makes a study run under another program."""
    return {"voicespace run": shlex.join([*program, sys.executable, "-m", "voicespace", "run"])}


def ingest_corpus(speakers=4):
    vs.synth("corpus", speakers=speakers, prompts=3)
    vs.ingest("corpus", "study")


def metrics():
    return set(vs.open_result("study", "distances").metric.values)


def link(files, folder):
    Path(folder).mkdir(parents=True)
    for file in files:
        Path(folder, file.name).symlink_to(file)


def arctic_files(data, speaker, names="*"):
    return sorted(data.glob(f"arctic/cmu_us_{speaker}_arctic/wav/{names}.flac"))


def copy_study(name, replacements):
    Path("studies").mkdir(exist_ok=True)
    text = (ROOT / f"studies/{name}.toml").read_text()
    assert all(old in text for old in replacements)
    Path(f"studies/{name}.toml").write_text(replaced(text, replacements))


@contextmanager
def sentences(data):
    lines = lzma.decompress((data / "sentences/en.txt.xz").read_bytes()).splitlines(keepends=True)
    Path("sentences.txt").write_bytes(b"".join(lines[::30]))
    yield {'"de"': '"en-us"'}
    (script,) = Path().rglob("prompts.tsv")
    assert pd.read_csv(script, sep="\t").text.nunique() >= 45


@contextmanager
def book(data):
    takes = real_takes("arctic").query("speaker == 'slt'").head(8)
    chapter = join(dict(zip(takes.text, takes.path, strict=True)), [], 0, mistakes=0)
    Path("book/anna").mkdir(parents=True)
    soundfile.write("book/anna/chapter1.wav", chapter.samples, 16000)
    Path("book/anna/chapter1.txt").write_text(" ".join(takes.text))
    yield
    assert vs.takes("study").text.nunique() >= 8


@contextmanager
def contract(data):
    vs.synth("corpus", speakers=4, prompts=3, sample_rate=8000)
    yield
    assert pd.read_excel("retakes.xlsx").reason.str.startswith("narrow band").any()


@contextmanager
def swapped_texts(data):
    takes = real_takes("arctic").query("speaker == 'slt'").head(6)
    vs.ingest(takes.assign(text=takes.text.to_numpy()[[1, 0, 2, 3, 4, 5]]), "study")
    yield {"whisper-small": "whisper-tiny"}
    assert vs.takes("study").flag.str.startswith("another text").tolist() == [True] * 2 + [False] * 4


@contextmanager
def recogniser(data):
    ingest_corpus()
    yield
    assert "uncertainty" in metrics()


@contextmanager
def speaker_model(data):
    ingest_corpus()
    yield {"wespeaker": str(tiny_onnx("model.onnx"))}
    assert "neural" in metrics()


@contextmanager
def recordings(data):
    link(arctic_files(data, "slt")[:4] + arctic_files(data, "bdl")[4:8], "recordings")
    yield {"wespeaker": str(tiny_onnx("model.onnx"))}
    assert len(vs.takes("study")) == 8


@contextmanager
def interviews(data):
    link(arctic_files(data, "slt", "arctic_a02[89]*"), "corpus/slt")
    vs.ingest("corpus", "study")
    link(arctic_files(data, "bdl")[:1], "interviews")
    yield
    assert len(list(Path("converted").rglob("*.wav"))) == 1


@contextmanager
def local_workers(data):
    ingest_corpus()
    # Each command gets work of its own, or else the second would start nothing.
    yield {"--workers 4": "--workers 2 --metric voice", "--dashboard": "--dashboard --metric traits"}
    assert metrics() == {"voice", "traits"}


@contextmanager
def scheduler(data):
    ingest_corpus()
    Path("study.toml").write_text('workspace = "study"\n[select]\nn = 2')
    with servers.scheduler(Path.cwd()) as file, servers.worker(file):
        yield {"tls://head:8786": json.loads(file.read_text())["address"] + " --metric voice"}
    assert vs.open_result("study", "selection").selected.sum() == 2


@contextmanager
def slurm(data):
    ingest_corpus(6)
    vs.distances("study", metrics="voice")
    Path("slurm").mkdir()
    with servers.slurm(Path("slurm").resolve()) as inside:
        yield {
            "jobs = 8": "jobs = 1",
            "cores = 16": "cores = 1",
            "32GB": "2GB",
            '"compute"': '"main"\ninterface = "lo"',
            **run_inside(*inside),
        }
    assert list(Path().glob("slurm-*"))
    assert vs.open_result("study", "selection").selected.sum() == 4


@contextmanager
def bucket(data):
    with servers.s3() as endpoint:
        variables = servers.s3_environment(endpoint)
        cli("synth", "s3://bucket/corpus", "--speakers=6", "--prompts=2", env=os.environ | variables)
        yield {"s3://speech": "s3://bucket", **run_inside("env", *map("=".join, variables.items()))}
    assert pd.read_csv("chosen.csv").selected.sum() == 4


@contextmanager
def neologos(data):
    copy_study(
        "neologos", {"speakers = 1000": "speakers = 8", "prompts = 45": "prompts = 4", "n = 200": "n = 3"}
    )
    yield
    assert pd.read_csv("studies/neologos-chosen.csv").selected.sum() == 3


@contextmanager
def accents(data):
    for folder in sorted(data.glob("accents/*/"))[:4]:
        shutil.copytree(folder, f"studies/readers/{folder.name}")
    shutil.copy(data / "accents/prompts.tsv", "studies/readers")
    copy_study("accents", {"../../shared/data/accents": "readers", "n = 200": "n = 2"})
    yield
    assert pd.read_csv("studies/accents-chosen.csv").selected.sum() == 2


@contextmanager
def svqtree(data):
    for speaker in ("bdl", "jmk"):
        link(arctic_files(data, speaker)[:20], f"studies/arctic/cmu_us_{speaker}_arctic/wav")
    copy_study("svqtree", {"splits = 16": "splits = 1"})
    yield
    assert vs.open_result("studies/svqtree", "experiment").distortion.notnull().all()


# The stand-ins that an example needs, by words that occur in it.
STAND_INS = {
    "sentences.txt": sentences,
    "ingest book": book,
    "min_snr": contract,
    "check study --recogniser": swapped_texts,
    "distances study --recogniser": recogniser,
    "distances study --model": speaker_model,
    "group recordings": recordings,
    "interviews/": interviews,
    "--dashboard": local_workers,
    "--scheduler": scheduler,
    '"slurm"': slurm,
    "s3://": bucket,
    "neologos.toml": neologos,
    "accents.toml": accents,
    "svqtree.toml": svqtree,
}
