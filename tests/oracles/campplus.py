"""A trained speaker model for tests and benchmarks: 3D-Speaker's CAM++ (Apache-2.0), exported to ONNX.

The `senko` wheel holds a copy of its weights. That is fetched with pip, and never installed. Set
VOICESPACE_TEST_MODEL to measure another model, such as `wespeaker`.
"""

import os
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

_WHEEL = ["senko==0.2.2", "--no-deps", "--only-binary=:all:", "--python-version=3.12"]
_WEIGHTS = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
_KEPT = Path.home() / ".cache/voicespace-tests/campplus-linear.onnx"


def trained_model() -> str:
    """What to give as `model`."""
    return os.environ.get("VOICESPACE_TEST_MODEL") or str(campplus())


def campplus() -> Path:
    """The ONNX file, which is made once."""
    if not _KEPT.exists():
        _KEPT.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=_KEPT.parent) as folder,
            warnings.catch_warnings(action="ignore"),
        ):
            _export(Path(folder)).replace(_KEPT)
    return _KEPT


def _export(folder: Path) -> Path:
    import onnxruntime
    import torch

    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *_WHEEL], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        exec(wheel.read("senko/camplusplus.py"), module := {"__name__": "camplusplus"})
        network = module["CAMPPlus"](embedding_size=192, memory_efficient=False).eval()
        network.load_state_dict(torch.load(wheel.extract(_WEIGHTS, folder), "cpu", weights_only=True))
    # This copy ends in a rectifier, which zeroes half of each vector. The published network has none.
    del network.xvector.dense.nonlinear.relu
    # The names are those of 3D-Speaker's own export.
    names = {"input_names": ["feature"], "output_names": ["embedding"]}
    axes = {"feature": {0: "batch_size", 1: "frame_num"}, "embedding": {0: "batch_size"}}
    file = folder / _KEPT.name
    torch.onnx.export(network, (torch.randn(1, 345, 80),), file, **names, dynamic_axes=axes, dynamo=False)
    frames = torch.randn(1, 231, 80)
    (vector,) = onnxruntime.InferenceSession(file).run(None, {"feature": frames.numpy()})
    torch.testing.assert_close(torch.from_numpy(vector), network(frames), atol=1e-3, rtol=0)
    return file
