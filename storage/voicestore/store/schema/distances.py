"""The results of `distances`."""

from voicestore.store.schema.variable import METRIC, SPEAKER, Variable, count, flag, index, real, single, text

POSITION = 20

KINDS: dict[str, dict[str, Variable]] = {
    "distances": {
        "distance": single("metric speaker other", "distance between two speakers; NaN if there is none"),
        "uncorrected": single(
            "metric speaker other", "distance before hubs were corrected; in the store only"
        ),
        "vector": single(
            "speaker dimension", "a vector metric's vector; opens as NAME_vector, and the next three likewise"
        ),
        "hub_scale": single("speaker", "factor in the distances between vectors; NaN if there is no data"),
        "stand_in": real("", "distance from a speaker with no data to anyone else"),
        "vector_power": real("", "power of half the squared distance between vectors that is the distance"),
        "reliability": real(
            "metric", "expected rank correlation with a matrix from other speech; NaN if unknown"
        ),
        "metric_weight": real("metric", "how much the metric counts in a selection by default, from 0 to 1"),
        "manner_weight": real(
            "metric", "traits, uncertainty: weight in `mirror` and `split`, beside the other metrics together"
        ),
        "pair_coverage": real("metric", "share of the pairs of speakers for which the metric has evidence"),
        "not_speech": flag("speaker", "whether most of the speaker's takes hold something other than speech"),
        "kept_work": Variable(
            ("kept_byte",), "int8", "background and models, for updates; in the store only"
        ),
        "usable_frames": index("metric speaker", "data behind the speaker's model; -1 if unknown", "frames"),
        "shared_units": count("speaker other", "dtw: units that both speakers have"),
        "set_aside_speaker": text("set_aside", "dtw: speaker of a take that is unlike its unit"),
        "set_aside_unit": text("set_aside", "dtw: unit of that take"),
        "standard_error": real("", "gmm: median Monte-Carlo standard error of a distance, or 0", "percent"),
        "vowel_frames": index("speaker vowel", "cv: data for each vowel", "frames"),
        "pool_children": count("merge child", "hmm: pools merged; speakers from 0, then earlier merges"),
        "pool_loss": real("merge", "hmm: log-likelihood lost by the merge", "nats"),
        "pool_reference": text("merge", "hmm: most likely member of the merged pool"),
        **METRIC,
        **SPEAKER,
        "other": text("other", "speaker id"),
        "vowel": text("vowel", "cardinal vowel"),
    },
}
