"""Each extra, installed alone in a clean environment and used once. `make test-extras` runs this."""

import os
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.models import tiny_onnx
from tests.support import ROOT
from tests.voicespace.cluster import servers

TOOLS = Path(sys.executable).parent
LOCK = ["--quiet", "--constraint", ROOT / "requirements.lock"]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

START = """
import os, sys, voicespace as vs
assert vs.__file__.startswith(sys.prefix)
vs.synth("corpus", speakers=3, prompts=3, sample_rate=16000)
"""
USES = {
    "align": r"""
import pathlib
for labels in pathlib.Path("corpus").rglob("*.TextGrid"):
    labels.unlink()
# The speech is invented, so the words only have to be placed somewhere.
pathlib.Path("corpus/prompts.tsv").write_text("prompt\ttext\np001\tah\np002\tsee\np003\twho\n")
vs.ingest("corpus", "study", align="en")
assert "aligned" in vs.open_result("study", "labels").phone_source.values
""",
    "dashboard": """
import http.client, logging, urllib.parse
said = []
logging.getLogger("voicespace.progress").addFilter(said.append)
with vs.connect(vs.Cluster(workers=1, dashboard=True)):
    vs.ingest("corpus", "study")
    address = urllib.parse.urlsplit(said[0].getMessage().split()[-1])
    assert address.hostname == "127.0.0.1"
    page = http.client.HTTPConnection(address.netloc)
    page.request("GET", address.path)
    assert b"Bokeh" in page.getresponse().read()
""",
    "neural": """
import pathlib, runpy
model = runpy.run_path(sys.argv[1] + "/tests/models.py")["tiny_model"](pathlib.Path("model"))
vs.ingest("corpus", "study")
assert vs.distances("study", metrics="voice", model=model).sizes["metric"] == 2
""",
    "s3": """
vs.ingest("corpus", "s3://bucket/study")
assert vs.open_result("s3://bucket/study", "features").sizes["speaker"] == 3
""",
    "script": """
assert vs.script(["See me at the door."]).phones.item().startswith("s iː m iː")
""",
    "slurm": """
with vs.connect(vs.Cluster(slurm=vs.Slurm(interface="lo"), worker_timeout=120)):
    vs.ingest("corpus", "study")
assert any(name.startswith("slurm-") for name in os.listdir())
""",
    "speaker": """
import importlib.util
assert not importlib.util.find_spec("torch")
vs.ingest("corpus", "study")
assert vs.distances("study", metrics="voice", model="model.onnx").sizes["metric"] == 2
""",
    "vocoder": """
vs.ingest("corpus", "study")
vs.train("study", source="s0001", target="s0002", pairing="dtw", components=2, output="model.zarr")
vs.convert("model.zarr", "corpus/s0001/p001.wav", output="converted")
assert os.listdir("converted")
""",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds the wheel and one environment, so that bytecode and kernels are compiled once."""
    folder = tmp_path_factory.mktemp("extras")
    subprocess.check_call([TOOLS / "uv", "build", "--quiet", "--wheel", "--out-dir", folder], cwd=ROOT)
    subprocess.check_call(
        [TOOLS / "uv", "venv", "--quiet", "--no-project", "--python", sys.executable, folder / "venv"]
    )
    return folder


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_alone(extra, home, tmp_path):
    python, (wheel,) = home / "venv/bin/python", home.glob("*.whl")
    if extra == "neural":
        # As in the Makefile: pip honours a machine's own setting for a CPU build.
        subprocess.check_call([TOOLS / "pip", "--python", python, "install", "--no-compile", *LOCK, "torch"])
    # `--exact` removes all that this extra does not ask for.
    subprocess.check_call(
        [TOOLS / "uv", "pip", "install", "--exact", "--python", python, *LOCK, f"{wheel}[{extra}]"]
    )
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
    with ExitStack() as stack:
        inside = []
        if extra == "s3":
            env |= servers.s3_environment(stack.enter_context(servers.s3()))
        if extra == "speaker":
            tiny_onnx(tmp_path / "model.onnx")
        if extra == "slurm":
            inside = stack.enter_context(servers.slurm(home))
        subprocess.run([*inside, python, "-c", START + USES[extra], ROOT], cwd=tmp_path, env=env, check=True)
