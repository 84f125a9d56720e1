"""A worker has its own copy of the corpus at the same path, and that copy may be out of date."""

import os
import shutil

import pytest
import soundfile
from distributed import Client

import voicespace as vs
from tests.support import assert_same_bits
from tests.voicespace.cluster import servers

# This is another folder for each process, as one path is on two hosts.
CORPUS = "/proc/self/cwd/corpus"


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs Linux")
def test_a_worker_uses_its_copy_only_if_the_content_is_the_same(corpus, tmp_path, monkeypatch):
    for host in ("client", "node"):
        for speaker in ("s0001", "s0002", "s0003"):
            shutil.copytree(corpus / speaker, tmp_path / host / "corpus" / speaker)
    monkeypatch.chdir(tmp_path / "client")
    study, node = tmp_path / "study", tmp_path / "node/corpus"
    expected = vs.ingest(CORPUS, tmp_path / "local")

    def shorten_take():
        samples, rate = soundfile.read(node / "s0002/p003.wav")
        soundfile.write(node / "s0002/p003.wav", samples[:-800], rate)

    def assert_refused(name, command):
        with pytest.raises(vs.StaleResult, match=f"{name} has other content on .*has another copy"):
            command()
        shutil.copy(corpus / name, node / name)

    with (
        servers.scheduler(tmp_path) as file,
        servers.worker(file, cwd=tmp_path / "node"),
        Client(scheduler_file=str(file)),
    ):
        shorten_take()
        assert_refused("s0002/p003.wav", lambda: vs.ingest(CORPUS, study))
        shutil.copy(node / "s0001/p001.TextGrid", node / "s0001/p002.TextGrid")
        assert_refused("s0001/p002.TextGrid", lambda: vs.ingest(CORPUS, study))
        assert_same_bits(vs.ingest(CORPUS, study), expected)
        shorten_take()
        assert_refused("s0002/p003.wav", lambda: vs.check(study))
        shorten_take()
        assert_refused("s0002/p003.wav", lambda: vs.export(study, output=tmp_path / "export", copy=True))
        (node / "s0002/p003.wav").unlink()
        with pytest.raises(vs.ClusterError, match=r"The worker at tcp.* cannot read .*s0002/p003\.wav. Give"):
            vs.check(study)
        # A file that the client lacks too is no fault of the worker. The refused export left no copy.
        (tmp_path / "client/corpus/s0002/p003.wav").unlink()
        with pytest.raises(vs.InputError, match=r"p003\.wav.* no such file"):
            vs.export(study, output=tmp_path / "export", copy=True)
