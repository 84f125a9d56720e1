"""The metrics, in the order in which results list them. To add a metric, write its class and list it here."""

from voicespace.metrics.base import Metric
from voicespace.metrics.dtw import Dtw
from voicespace.metrics.gmm import Gmm, MonteCarloGmm
from voicespace.metrics.phonetic import CanonicalVowels, PhoneHmms
from voicespace.metrics.voice import Neural, Voice

METRICS: dict[str, type[Metric]] = {
    "dtw": Dtw,
    "gmm": Gmm,
    "cv": CanonicalVowels,
    "hmm": PhoneHmms,
    "voice": Voice,
    "neural": Neural,
}

# What `--published` computes.
PUBLISHED: dict[str, type[Metric]] = {
    "dtw": Dtw,
    "gmm": MonteCarloGmm,
    "cv": CanonicalVowels,
    "hmm": PhoneHmms,
}
