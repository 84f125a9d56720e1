"""Each stored variable, declared once. Datasets, their attributes and docs/results.md derive from this."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    dtype: DTypeLike
    long_name: str
    units: str = "1"

    @property
    def attrs(self) -> dict[str, Any]:
        return {"long_name": self.long_name, "units": self.units}


def _of(dtype: DTypeLike) -> Any:
    return lambda dims, long_name, units="1": Variable(tuple(dims.split()), dtype, long_name, units)


_text, _flag, _single, _real = _of(object), _of(bool), _of("float32"), _of("float64")
_short, _count, _index = _of("int16"), _of("int32"), _of("int64")

_SPEAKER = {"speaker": _text("speaker", "speaker id")}
_METRIC = {"metric": _text("metric", "distance metric")}
_RAGGED = {
    "is_speech": _flag("frame", "whether the frame is speech"),
    "frame_start": _index("utterance", "first frame of the utterance", "frames"),
    "frame_count": _index("utterance", "length of the utterance", "frames"),
    "utterance_prompt": _text("utterance", "prompt read; empty if unknown"),
    "coefficient": _count("coefficient", "order of the cepstral coefficient"),
}

SCHEMA: dict[str, dict[str, Variable]] = {
    "features": {
        "mfcc": _single("frame coefficient", "mel-frequency cepstrum; NaN between utterances"),
        **_RAGGED,
        **_SPEAKER,
        "utterance_name": _text("utterance", "name of the utterance in its corpus"),
        "utterance_speaker": _text("utterance", "speaker of the utterance"),
        "speech_frames": _index("utterance", "speech in the utterance", "frames"),
        "snr": _real("utterance", "level of the speech above the noise floor", "dB"),
        "flag": _text("utterance", "what the audit doubts; empty if nothing"),
        "audio_path": _text("utterance", "audio file"),
        "audio_channel": _count("utterance", "channel of the file, from 0"),
        "audio_start": _real("utterance", "start within the file", "s"),
        "audio_end": _real("utterance", "end within the file; NaN for its end", "s"),
        "audio_stamp": _text("utterance", "size and time of change of the file"),
        "rejected_path": _text("rejected", "audio file left out"),
        "rejected_reason": _text("rejected", "why it was left out"),
    },
    "speakers": _SPEAKER,
    "labels": {
        "phone": _short("frame", "position in phone_name; -1 for silence or no label"),
        "phone_onset": _flag("frame", "whether a phone starts at the frame"),
        "phone_name": _text("phone_id", "name of the phone"),
        "phone_source": _text("utterance", "origin of the phones: given, aligned, carried or none"),
        "group_source": _text("utterance", "origin of the breath groups: given, aligned, carried or none"),
        "group_speaker": _text("breath_group", "speaker of the breath group"),
        "group_name": _text("breath_group", "name of the breath group, as PROMPT/GROUP"),
        "group_utterance": _index("breath_group", "utterance that holds the breath group"),
        "group_start": _index("breath_group", "first frame of the breath group", "frames"),
        "group_count": _index("breath_group", "length of the breath group", "frames"),
        "problem_path": _text("problem", "audio file whose labels could not be read or aligned"),
        "problem_reason": _text("problem", "what went wrong"),
    },
    "distances": {
        "distance": _single("metric speaker other", "distance between two speakers; NaN if there is none"),
        "usable_frames": _index("metric speaker", "data behind the speaker's model; -1 if unknown", "frames"),
        "shared_units": _count("speaker other", "dtw: units that both speakers have"),
        "set_aside_speaker": _text("set_aside", "dtw: speaker of a take that is unlike its unit"),
        "set_aside_unit": _text("set_aside", "dtw: unit of that take"),
        "standard_error": _real("", "gmm: median Monte-Carlo standard error of a distance", "percent"),
        "vowel_frames": _index("speaker vowel", "cv: data for each vowel", "frames"),
        "pool_children": _count("merge child", "hmm: pools merged; speakers from 0, then earlier merges"),
        "pool_loss": _real("merge", "hmm: log-likelihood lost by the merge", "nats"),
        "pool_reference": _text("merge", "hmm: most likely member of the merged pool"),
        **_METRIC,
        **_SPEAKER,
        "other": _text("other", "speaker id"),
        "vowel": _text("vowel", "cardinal vowel"),
    },
    "selection": {
        "selected": _flag("speaker", "whether the speaker is on the final list"),
        "reference": _text("metric speaker", "nearest chosen speaker; empty if none has a distance"),
        "overall_reference": _text("speaker", "nearest chosen speaker under all the metrics together"),
        "quality": _real("metric", "Q: total distance from the speakers to their references"),
        "fom": _real("metric", "Figure of Merit: random lists with a larger Q", "percent"),
        "z_score": _real("metric", "standard deviations by which Q is under the random lists' mean"),
        "objective": _real("", "Q; for several metrics, the sum of each Q over its random lists' mean"),
        "lower_bound": _real("", "objective that no list can beat; NaN without the optimal method"),
        "gap": _real("", "most by which the objective can exceed the best possible", "percent"),
        "candidate_selected": _flag("candidate speaker", "whether the speaker is on the candidate list"),
        "candidate_quality": _real("candidate metric", "Q of the candidate list"),
        "candidate_fom": _real("candidate metric", "Figure of Merit of the candidate list", "percent"),
        "candidate_z_score": _real("candidate metric", "z-score of the candidate list"),
        "candidate_objective": _real("candidate", "objective of the candidate list"),
        "random_quality": _real("metric draw", "Q of a random list under the same constraints"),
        "coverage": _real("metric", "weighted mean of speaker_coverage", "percent"),
        "random_coverage": _real("metric percentile", "coverage of the random lists", "percent"),
        "speaker_coverage": _real(
            "metric speaker", "1 − distance to the reference ÷ mean distance in the pool", "percent"
        ),
        "cluster_size": _count("metric speaker", "speakers that a chosen one stands for, themselves too"),
        "isolated": _count("metric", "chosen speakers who stand only for themselves"),
        "little_data": _flag("speaker", "whether the speaker has too little data to be chosen"),
        "worth_a_listen": _text("speaker", "why a chosen speaker should be checked; empty if no reason"),
        "group_attribute": _text("group", "column of the speaker table"),
        "group_value": _text("group", "value or band of that column"),
        "group_pool": _count("group", "speakers of the pool in the group"),
        "group_selected": _count("group", "chosen speakers in the group"),
        "group_coverage": _real("metric group", "mean speaker_coverage of the group", "percent"),
        **_METRIC,
        **_SPEAKER,
        "candidate": _text("candidate", "method, and the metric that it worked on"),
        "percentile": _real("percentile", "percentile of the random lists", "percent"),
    },
    "world": {
        "mcep": _single("frame coefficient", "WORLD mel-cepstrum; NaN between utterances"),
        "f0": _single("frame", "fundamental frequency; 0 if unvoiced", "Hz"),
        **_RAGGED,
    },
    "experiment": {
        "accumulated_distance": _real("split subset pairing", "equation 4; NaN beyond the paper's pairings"),
        "conversion_error": _real(
            "split pairing components normalisation", "equations 5 to 7; NaN beyond the paper's pairings"
        ),
        "distortion": _real("split pairing components", "mean frame distance from converted to target"),
        "difference": _real(
            "pairing baseline components", "distortion less the baseline's, mean over splits"
        ),
        "difference_margin": _real("pairing baseline components", "half its paired 95% t-interval"),
        "rms": _real("split space coefficient", "equation 8, averaged over the test sentences"),
        "leaves": _index("split", "leaves of the svqTree"),
        "depth": _real("split", "mean depth of its leaves"),
        "role": _text("split prompt", "use of the prompt: learning, source, target, test, or empty"),
        "class_overlap": _real("", "joint classes, of 256, that hold both speakers", "percent"),
        "flat_kept": _real("classes", "DTW pairs kept by a flat pairing of classes", "percent"),
        "tree_kept": _real("split level", "DTW pairs that share a node at this depth of the tree", "percent"),
        "trajectory": _real("space example_frame coefficient", "one test sentence, on the source's frames"),
        "split": _count("split", "number of the split"),
        "subset": _text("subset", "learning or test sentences"),
        "pairing": _text("pairing", "how the training frames were paired"),
        "baseline": _text("baseline", "pairing compared with"),
        "components": _count("components", "Gaussians in the joint mixture"),
        "normalisation": _text("normalisation", "mapping that the error is measured against"),
        "space": _text("space", "the target's own frames, or the source's under a mapping"),
        "coefficient": _RAGGED["coefficient"],
        "prompt": _text("prompt", "prompt id"),
        "classes": _count("classes", "classes of each speaker"),
        "level": _count("level", "depth in the svqTree"),
    },
    "model": {
        "weight": _real("component", "weight of the Gaussian"),
        "mean": _real("component joint", "mean of source, source delta, target and target delta"),
        "covariance": _real("component joint joint_other", "covariance of the same"),
        "global_variance": _real("coefficient", "target's variance within an utterance"),
        "log_f0_mean": _real("side", "mean of log F0 on voiced speech", "log Hz"),
        "log_f0_deviation": _real("side", "standard deviation of the same", "log Hz"),
        "coefficient": _RAGGED["coefficient"],
        "side": _text("side", "source or target"),
    },
}


def dataset(kind: str, /, **values: Any) -> xr.Dataset:
    """Arrays as a dataset, each with the dimensions, type and attributes declared for its name."""
    variables = {}
    for name, value in values.items():
        variable = SCHEMA[kind][name]
        array = np.asarray(value, variable.dtype)
        if variable.dtype is object and array.size:
            array = np.vectorize(str, otypes=[object])(array)
        variables[name] = xr.Variable(variable.dims, array, variable.attrs)
    return xr.Dataset(variables)
