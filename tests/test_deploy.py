import importlib.metadata
import re

import jsonschema
import kubernetes_validate
import pytest
import yaml
from dask.utils import parse_bytes
from distributed.cli import dask_scheduler, dask_worker

from tests.support import ROOT
from voicespace.cli.flags import build_command
from voicestore.version import __version__

COMMANDS = {
    ("dask", "scheduler"): dask_scheduler.main,
    ("dask", "worker"): dask_worker.main,
    ("voicespace", "run"): build_command("run"),
}


def assert_is_a_command(words):
    parsed = COMMANDS[words[0], words[1]].make_context(words[1], words[2:]).params
    # Dask would hand an unknown option to its preload scripts.
    assert not parsed.get("preload_argv")
    if words[1] == "worker":
        assert parse_bytes(parsed["memory_limit"]) == 2 * 2**30


def test_compose_publishes_nothing():
    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
    assert compose["networks"] == {"private": {"internal": True}}
    for service in compose["services"].values():
        assert service["networks"] == ["private"]
        assert not service.keys() & {"ports", "network_mode"}
        assert_is_a_command(service["command"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_kubernetes_manifest_is_valid_and_private():
    cluster, scaler, job, policy = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    for resource in (cluster, scaler):
        name = f"crds/{resource['kind'].lower()}.yaml"
        (crd,) = (file for file in importlib.metadata.files("dask-kubernetes") if file.match(name))
        (version,) = yaml.safe_load(crd.read_text())["spec"]["versions"]
        jsonschema.validate(resource, version["schema"]["openAPIV3Schema"])
    assert scaler["spec"]["cluster"] == cluster["metadata"]["name"]
    assert 0 < scaler["spec"]["minimum"] < scaler["spec"]["maximum"]
    for resource in (job, policy):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    for pod in (cluster["spec"]["scheduler"], cluster["spec"]["worker"], job["spec"]["template"]):
        assert_is_a_command(pod["spec"]["containers"][0]["args"])
        assert pod["spec"]["containers"][0]["image"] == f"voicespace:{__version__}"
    assert cluster["spec"]["worker"]["spec"]["containers"][0]["resources"]["limits"]["memory"] == "2Gi"
    assert cluster["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert policy["spec"]["podSelector"]["matchLabels"] == {
        "dask.org/cluster-name": cluster["metadata"]["name"]
    }


def test_the_dockerfile_copies_files_and_asks_for_extras_that_exist():
    text = (ROOT / "deploy/Dockerfile").read_text()
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.M)).split()
    assert {"pyproject.toml", "pipeline", "storage"} <= set(copied) <= {path.name for path in ROOT.iterdir()}
    extras = importlib.metadata.metadata("voicespace").get_all("Provides-Extra")
    installed = set(re.search(r"/source\[(.*)\]", text)[1].split(","))
    assert {"s3", "script", "speaker"} <= installed <= set(extras)
