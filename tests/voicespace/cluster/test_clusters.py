import json
import os

import pytest
import trustme

import voicespace as vs
from tests.support import assert_same_bits, cli, free_port
from tests.voicespace.cluster import servers
from voicestore.files import locate, walk

slow = pytest.mark.slow


@slow
def test_workers_give_the_bits_of_threads(study_file, assert_undisturbed):
    cli("run", study_file, "--workers", 2)
    assert_undisturbed(study_file.parent / "work")


@slow
def test_a_separate_scheduler_with_tls(short_study, assert_as_on_threads, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    settings = {"REQUIRE_ENCRYPTION": "True", "DEFAULT_SCHEME": "tls", "TLS__CA_FILE": f"{tmp_path}/ca.pem"}
    settings |= {f"TLS__{role}__CERT": f"{tmp_path}/own.pem" for role in ("SCHEDULER", "WORKER", "CLIENT")}
    env = os.environ | {f"DASK_DISTRIBUTED__COMM__{name}": value for name, value in settings.items()}
    with servers.scheduler(tmp_path, env=env) as file, servers.worker(file, env=env):
        address = json.loads(file.read_text())["address"]
        assert address.startswith("tls://")
        assert (
            "TLS settings"
            in cli("run", short_study, "--scheduler", address, "--worker-timeout=2", code=1).stderr
        )
        cli("run", short_study, "--scheduler", address, env=env)
    assert_as_on_threads(short_study)


@slow
def test_a_cluster_that_cannot_do_the_work_says_why(small, tmp_path):
    def refusal(file, timeout=60):
        with (
            pytest.raises(vs.ClusterError) as error,
            vs.connect(vs.Cluster(scheduler_file=str(file), worker_timeout=timeout)),
        ):
            vs.ingest(small, tmp_path / "w")
        return str(error.value)

    assert "did not appear" in refusal(tmp_path / "none.json", 0.5)
    (tmp_path / "old/voicespace").mkdir(parents=True)
    (tmp_path / "old/voicespace/__init__.py").write_text("__version__ = '0.0.1'")
    with servers.scheduler(tmp_path) as file:
        assert "has had no workers for 2 s" in refusal(file, 2)
        with servers.worker(file, env=os.environ | {"PYTHONPATH": str(tmp_path / "old")}):
            assert "has voicespace 0.0.1, and this is" in refusal(file)
    done = cli(
        "ingest",
        small,
        tmp_path / "w",
        "--scheduler",
        f"127.0.0.1:{free_port()}",
        "--worker-timeout=1",
        code=1,
    )
    assert "Cannot reach the scheduler" in done.stderr


@slow
@pytest.mark.skipif(os.geteuid() != 0, reason="hiding a folder from a worker needs root")
@pytest.mark.parametrize("hidden", ["w", "small"])
def test_a_worker_that_cannot_see_the_files_is_named(small, tmp_path, hidden):
    (tmp_path / "w").mkdir()
    hide = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs none {tmp_path / hidden} && exec "$@"', "-"]
    with (
        servers.scheduler(tmp_path) as file,
        servers.worker(file, before=hide),
        vs.connect(vs.Cluster(scheduler_file=str(file))),
        pytest.raises(vs.ClusterError, match=f"The worker at .* cannot see {tmp_path / hidden}/"),
    ):
        vs.ingest(small, tmp_path / "w")


@slow
def test_a_corpus_and_a_workspace_on_s3(bucket, small, corpus, tmp_path):
    for file in small.glob("*/p00[456].wav"):
        file.unlink()
    for file in walk(locate(small)):
        for name in (file, file.replace(".wav", ".TextGrid")):
            (bucket / "corpus" / name).write_bytes((corpus / name).read_bytes())
    (tmp_path / "s.toml").write_text(
        'workspace = "s3://bucket/work"\ningest.corpus = "s3://bucket/corpus"\n'
        'distances.metrics = "cv"\nselect.n = 2'
    )
    done = cli("run", tmp_path / "s.toml", "--workers=1")
    vs.ingest(small, tmp_path / "w", labels=corpus)
    vs.distances(tmp_path / "w", metrics="cv")
    vs.select(tmp_path / "w", 2)
    for name in ("features", "labels", "distances", "selection"):
        ours, theirs = (vs.open_result(place, name) for place in (tmp_path / "w", "s3://bucket/work"))
        assert_same_bits(ours, theirs, but=["audio_path", "audio_stamp"] * (name == "features"))
    stored = b"".join((bucket / "work" / name).read_bytes() for name in walk(bucket / "work"))
    assert any(name.endswith(".mp3") for name in walk(bucket / "work"))
    assert "Unclosed" not in done.stderr
    assert servers.SECRET.encode() not in stored + done.stdout.encode() + done.stderr.encode()

    (locate(vs.open_result("s3://bucket/work", "distances/cv").attrs["path"]) / "distance/c/0/0/0").unlink()
    assert vs.status("s3://bucket/work").set_index("name").state["distances/cv"] == "damaged"
    assert_same_bits(*(vs.open_result(place, "distances") for place in (tmp_path / "w", "s3://bucket/work")))
    assert_same_bits(*(vs.distances(place, metrics="cv") for place in (tmp_path / "w", "s3://bucket/work")))
    assert vs.clean("s3://bucket/work").state.tolist() == ["damaged"]


def test_credentials_in_an_address_are_refused_and_not_repeated():
    with pytest.raises(vs.InputError, match="may not hold credentials") as error:
        vs.status(f"s3://key:{servers.SECRET}@bucket/work")
    assert servers.SECRET not in str(error.value)
