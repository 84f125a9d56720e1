"""A study on hosts that share no files, while a link is cut and the store fails.

The test runs this module in a new network namespace, which holds the store and a bridge. The client, the
scheduler and each worker have a namespace on that bridge. None has a default route or a link elsewhere.
"""

import itertools
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

import voicespace as vs
from tests.models import tiny_onnx
from tests.support import ROOT, VOICESPACE, assert_same_bits, started
from tests.voicespace.cluster import servers
from voicestore.files import locate

HOSTS = {"scheduler": "10.0.0.2", "client": "10.0.0.3", "worker1": "10.0.0.4", "worker2": "10.0.0.5"}
STORE = "10.0.0.1"
OUTAGE_SECONDS = 30
STUDY = """
workspace = "{}"
ingest.corpus = "{}"
distances = {{metrics = "voice", model = "model.onnx"}}
select.n = 2
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="namespaces need root on Linux")
def test_a_study_on_separate_hosts_survives_a_cut_link_and_an_outage(small, tmp_path, monkeypatch):
    tiny_onnx(tmp_path / "model.onnx", "feats")
    (tmp_path / "local.toml").write_text(STUDY.format("local", small))
    monkeypatch.chdir(tmp_path)
    vs.run("local.toml")
    with started("unshare", "--net", sys.executable, "-m", __name__, tmp_path, small, cwd=ROOT) as network:
        assert network.wait(300) == 0


def ip(command, inside=()):
    return subprocess.check_output([*inside, "ip", *command.split()], text=True)


@contextmanager
def host(name, folder):
    """A host on the bridge, with its own empty `folder`. Yields the words that run a command there."""
    script = f'mount -t tmpfs none "{folder}" && echo ready && exec sleep infinity'
    with started("unshare", "--net", "--mount", "sh", "-c", script, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "ready\n"
        inside = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        inside += ["env", f"--chdir={folder}", f"TMPDIR={folder}"]
        ip(f"link add {name} up master switch type veth peer name eth0 netns {holder.pid}")
        for command in (f"address add {HOSTS[name]}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(command, inside)
        assert not ip("route show default", inside)
        yield inside


class Faults:
    """The first worker to ask for audio loses its link for good, and the store then fails for a while.

    At all other times, one request in twenty fails.
    """

    def __init__(self):
        self.cut, self.began, self.count, self.failed = [], None, itertools.count(1), set()

    def __call__(self, name, method, key):
        if name.startswith("worker") and key.endswith(".wav") and not self.cut:
            self.cut.append(name)
            self.began = time.monotonic()
            ip(f"link set {name} down")
        if self.began and (passed := time.monotonic() - self.began) < OUTAGE_SECONDS:
            self.failed.add(name)
            return 500 if passed < OUTAGE_SECONDS * 0.75 else "cut"
        return None if next(self.count) % 20 else 503


def run_study(folder, corpus):
    """Run the study, with a model that only the client has, and compare it with `folder / "local"`."""
    assert not ip("route show")
    ip("link set lo up")
    ip("link add switch up type bridge")
    ip(f"address add {STORE}/24 dev switch")
    faults, scheduler = Faults(), f"tcp://{HOSTS['scheduler']}:8786"
    with ExitStack() as stack:
        store = stack.enter_context(servers.s3())
        # Dask's shortest time to notice a dead link.
        os.environ.update(servers.s3_environment(store), DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP="11s")
        bucket = locate("s3://bucket")
        bucket.fs.put(str(corpus), "bucket/corpus", recursive=True)
        words = {}
        for name in HOSTS:
            proxy = stack.enter_context(servers.proxy(store, host=STORE))
            proxy.fault = partial(faults, name)
            words[name] = stack.enter_context(host(name, folder))
            words[name] += [f"{key}={value}" for key, value in proxy.environment.items()]
        for name in ("scheduler", "worker1", "worker2"):
            part = [name] if name == "scheduler" else ["worker", scheduler, "--nthreads=1", "--no-nanny"]
            dask = [sys.executable, "-m", "dask", *part, "--host", HOSTS[name], "--no-dashboard"]
            stack.enter_context(started(*words[name], *dask, **servers.QUIET))
        study = STUDY.format("s3://bucket/study", "s3://bucket/corpus").encode()
        for file, data in {"study.toml": study, "model.onnx": (folder / "model.onnx").read_bytes()}.items():
            subprocess.run([*words["client"], "sh", "-c", f"cat > {file}"], input=data, check=True)
        run = ["run", "study.toml", "--scheduler", scheduler]
        subprocess.run([*words["client"], *VOICESPACE, *run], check=True, timeout=240)
        assert faults.failed == {"client", "worker1", "worker2"}
        for name in ("features", "measures", "embeddings", "distances", "selection"):
            remote, local = (vs.open_result(place, name) for place in (bucket / "study", folder / "local"))
            assert_same_bits(remote, local, but=["audio_path"] * (name == "features"))


if __name__ == "__main__":
    run_study(*map(Path, sys.argv[1:]))
