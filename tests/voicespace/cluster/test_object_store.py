"""An object store that is slow to ask, fails at times, or refuses some requests."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import voicespace as vs
from tests.models import tiny_onnx
from tests.support import assert_same_bits
from voicespace.commands.ingest import remote
from voicespace.commands.ingest.audio import downloaded
from voicespace.data.models import Pretrained, x_vector
from voicestore import s3, snapshots
from voicestore.errors import AccessRefused, StoreError
from voicestore.files import fetch, locate, map_files, stamps, walk
from voicestore.inputs import audio
from voicestore.outputs.writer import Writer
from voicestore.store import locks
from voicestore.store.workspace import Workspace

pytestmark = pytest.mark.slow


@pytest.fixture
def home(bucket, request):
    """A folder of the bucket for this test alone."""
    return bucket / request.node.name.replace("[", "-").removesuffix("]")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 0.3)


def upload(folder, target):
    map_files(
        lambda name: (target / name).write_bytes((folder / name).read_bytes()), walk(locate(folder)), target
    )
    return target


def downloads(proxy):
    return Counter(key for method, key in proxy.requests if method == "GET" and key.endswith(".wav"))


def assert_as_from_a_disk(workspace, corpus, local):
    vs.ingest(corpus, local)
    for name in ("features", "measures"):
        assert_same_bits(
            vs.open_result(workspace, name),
            vs.open_result(local, name),
            but=["audio_path", "rejected_path"] * (name == "features"),
        )


def test_each_file_is_downloaded_once_and_status_lists_by_pages(home, proxy, small, tmp_path):
    (small / "s0002/p001.wav").rename(small / "s0002/how are you?.wav")
    corpus = upload(small, home / "corpus")
    vs.ingest(corpus, home / "study")
    assert list(downloads(proxy).values()) == [1] * 24

    proxy.requests.clear()
    assert set(vs.status(home / "study").state) == {"current"}
    assert len(proxy.requests) < 50
    assert max(Counter(proxy.requests).values()) <= 2

    # A retake is the only file that is downloaded again.
    samples, rate = soundfile.read(small / "s0003/p002.wav")
    soundfile.write(small / "s0003/p002.wav", samples[:-800], rate)
    upload(small, corpus)
    assert vs.status(home / "study").state[0] == "stale"
    proxy.requests.clear()
    vs.ingest(corpus, home / "study")
    assert downloads(proxy) == {f"{home.name}/corpus/s0003/p002.wav": 1}
    assert_as_from_a_disk(home / "study", small, tmp_path / "local")


@pytest.mark.parametrize("sample", [8, 1])
def test_mixed_rates_and_a_bad_file_give_the_result_of_a_disk(
    home, proxy, small, tmp_path, monkeypatch, sample
):
    """A sample of one file misjudges the rate, which costs downloads and nothing else."""
    monkeypatch.setattr(remote, "_SAMPLE_FILES", sample)
    for file in small.glob("s000[124]/*.wav"):
        samples, rate = soundfile.read(file)
        soundfile.write(file, soxr.resample(samples, rate, 2 * rate), 2 * rate)
    (small / "s0001/p002.wav").write_bytes(b"not audio")
    features = vs.ingest(upload(small, home / "corpus"), tmp_path / "remote")
    assert (features.sample_rate, features.sizes["utterance"]) == (8000, 23)
    assert max(downloads(proxy).values()) == (1 if sample > 1 else 2)

    # An arrival at the higher rate is analysed at the rate of the corpus.
    shutil.copy(small / "s0004/p001.wav", small / "s0004/p007.wav")
    with (small / "s0004/p007.wav").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"\x01\x02")
    upload(small, home / "corpus")
    proxy.requests.clear()
    vs.ingest(home / "corpus", tmp_path / "remote")
    # The unreadable file is tried again.
    assert downloads(proxy) == {f"{home.name}/corpus/{name}.wav": 1 for name in ("s0001/p002", "s0004/p007")}
    assert_as_from_a_disk(tmp_path / "remote", small, tmp_path / "local")


@pytest.mark.parametrize("folder", ["s0002", "renamed"])
def test_an_arrival_after_a_removal_is_downloaded_once(home, proxy, small, tmp_path, folder):
    (small / "s0004").rename(tmp_path / "s0004")
    vs.ingest(upload(small, home / "corpus"), study := tmp_path / "study")
    vs.forget(study, speaker=["s0002"], yes=True)
    upload(tmp_path / "s0004", home / "corpus/s0004")
    if folder == "renamed":
        upload(small / "s0002", home / "corpus/renamed")
    proxy.requests.clear()
    features = vs.ingest(home / "corpus", study)
    assert not list(study.glob("scratch/*/*"))
    if folder == "s0002":
        assert set(downloads(proxy).values()) == {1}
    (tmp_path / "s0004").rename(small / "s0004")
    expected = vs.ingest(small, tmp_path / "local", ignore=["s0002/*"])
    assert features.speaker.values.tolist() == ["s0001", "s0003", "s0004"]
    assert_same_bits(features[["mfcc", "frame_count"]], expected[["mfcc", "frame_count"]])


def test_a_rerun_downloads_no_chunk_of_a_result(home, proxy, small):
    vs.ingest(small, home / "study")
    expected = vs.audit(home / "study").load()
    proxy.requests.clear()
    assert_same_bits(vs.audit(home / "study"), expected)
    assert not [key for _, key in proxy.requests if "/audit-" in key and "/c" in key]
    # A damaged bundle is only a lost shortcut.
    (bundle := locate(expected.attrs["path"]) / "zarr.json.bundle").write_bytes(fetch(bundle)[:-1])
    assert_same_bits(vs.audit(home / "study"), expected)


def test_opening_a_workspace_downloads_all_that_the_state_of_a_result_needs(home, proxy, small):
    vs.ingest(small, home / "study")
    with snapshots.remembering():
        workspace = Workspace.open(home / "study", ahead=True)
        proxy.requests.clear()
        assert workspace.state("measures").word == "current"
        assert not proxy.requests


def test_a_missing_file_does_not_stop_the_downloads_beside_it(home, small):
    names = [name for name in walk(locate(small)) if name.endswith(".wav")]
    corpus = upload(small, home / "corpus")
    (corpus / names[0]).unlink()
    with downloaded(pd.DataFrame({"path": [f"{corpus}/{name}" for name in names]})) as (takes, _):
        missing, *copies = map(locate, takes.path)
        assert not missing.exists()
        assert list(map(fetch, copies)) == [(small / name).read_bytes() for name in names[1:]]


def test_a_result_is_not_committed_if_a_background_upload_fails(home, proxy, small):
    proxy.fault = lambda method, key: 403 if method == "PUT" and key.endswith("/snr/c/0") else None
    with pytest.raises(AccessRefused, match="snr/c/0"):
        vs.ingest(small, home / "study")
    assert not [
        name for name in walk(home / "study") if name.endswith(".zarr/zarr.json") or "current/" in name
    ]


def test_a_model_may_be_in_the_store(home, tmp_path):
    local = Pretrained.find(tiny_onnx(tmp_path / "model.onnx"))
    (home / "model.onnx").write_bytes((tmp_path / "model.onnx").read_bytes())
    samples = np.random.default_rng(0).normal(size=16000)
    for address in (home / "model.onnx", home):
        model = Pretrained.find(address)
        assert model.weights == local.weights
        np.testing.assert_array_equal(x_vector(model, samples, 16000), x_vector(local, samples, 16000))
    (home / "model.onnx").write_bytes(b"other weights")
    assert Pretrained.find(home).weights != local.weights
    with pytest.raises(vs.InputError, match="holds no model"):
        Pretrained.find(home / "absent.onnx")


def test_keys_that_allow_only_the_corpus_and_the_workspace_suffice(home, proxy, small):
    allowed = (f"{home.name}/corpus/", f"{home.name}/study/")
    proxy.fault = lambda method, key: None if key.startswith(allowed) else 403
    corpus = upload(small, home / "corpus")
    (corpus / "s0004/p006.wav").unlink()
    vs.ingest(corpus, home / "study")
    assert vs.ingest(upload(small, corpus), home / "study").sizes["utterance"] == 24
    assert all(key for _, key in proxy.requests)


@pytest.mark.parametrize(("status", "error"), [(500, StoreError), (403, AccessRefused)])
def test_a_failure_is_not_taken_for_an_absent_file(home, proxy, impatient, status, error):
    (table := home / "mine.csv").write_bytes(b"my own work")
    proxy.fault = lambda method, key: status if method == "HEAD" else None
    with pytest.raises(error, match=f"mine.csv: the request to 127.0.0.1:{proxy.server_port} .*{status}"):
        Writer(None).write(table, b"other")
    assert fetch(table) == b"my own work"

    proxy.fault = lambda method, key: status
    for ask in (home.exists, home.is_dir, lambda: vs.status(home), lambda: stamps([str(table)])):
        with pytest.raises(error):
            ask()


@pytest.mark.parametrize("status", [500, 403])
def test_a_failed_download_is_not_stored_as_a_fault_of_the_take(
    home, proxy, impatient, small, tmp_path, status, monkeypatch
):
    monkeypatch.setattr(remote, "_SAMPLE_FILES", 1)
    corpus = upload(small, home / "corpus")
    proxy.fault = lambda method, key: status if method == "GET" and key.endswith("s0002/p003.wav") else None
    with pytest.raises(StoreError, match=r"s0002/p003\.wav"):
        vs.ingest(corpus, tmp_path / "study")
    # A header is read through the decoder, which hides exceptions.
    with pytest.raises(StoreError):
        audio.probe_all([audio.Clip(f"{corpus}/s0002/p003.wav")])
    proxy.fault = lambda method, key: None
    proxy.requests.clear()
    assert vs.ingest(corpus, tmp_path / "study").sizes["utterance"] == 24
    assert len(downloads(proxy)) < 24
    assert set(vs.status(tmp_path / "study").state) == {"current"}


def test_a_chunk_that_was_altered_is_never_used(home, small):
    vs.ingest(small, home / "study")
    features = vs.open_result(home / "study", "features")
    expected, store = features.mfcc.values, locate(features.attrs["path"])
    for key in ("mfcc/c/0/0", "snr/c/0"):
        data = fetch(store / key)
        (store / key).write_bytes(bytes([data[0] ^ 1]) + data[1:])
        with pytest.raises(vs.DamagedResult, match="fails its checksum"):
            vs.open_result(home / "study", "features").load()
    np.testing.assert_array_equal(vs.ingest(small, home / "study").mfcc, expected)


def test_a_snapshot_answers_as_the_store_does(home, proxy):
    names = ["a", "a.b", "a/b", "a/c/d", "a0", "b/what?", "b/whatX"]
    for name in names:
        (home / name).write_bytes(name.encode())

    def answers():
        paths = [home / name for name in [*names, "a/c", "b", "c", "new/file"]]
        found = [(path.exists(), path.is_dir(), path.is_file() and fetch(path)) for path in paths]
        return found, walk(home), sorted(home.fs.ls(home.path)), stamps(map(str, paths))

    with snapshots.remembering():
        snapshots.list_whole(home.path)
        answers()
        proxy.requests.clear()
        (home / "new/file").write_bytes(b"new")
        (home / "a0").write_bytes(b"changed")
        (home / "b/what?").unlink()
        remembered = answers()
        assert [method for method, _ in proxy.requests] == ["PUT", "PUT", "DELETE"]
        with snapshots.using(None):
            assert answers() == remembered
            (home / "b/whatX").write_bytes(b"from another run")
        with locks.hold(home / "locks/one"):
            assert fetch(home / "b/whatX") == b"from another run"
