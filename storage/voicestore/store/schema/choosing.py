"""The results of `select` and `split`."""

from voicestore.store.schema.variable import METRIC, SPEAKER, Variable, count, flag, real, text

KINDS: dict[str, dict[str, Variable]] = {
    "selection": {
        "selected": flag("speaker", "whether the speaker is on the final list"),
        "reference": text("metric speaker", "nearest chosen speaker; empty if none has a distance"),
        "overall_reference": text("speaker", "nearest chosen speaker under all the metrics together"),
        "quality": real("metric", "Q: total distance from the speakers to their references"),
        "fom": real("metric", "Figure of Merit: random lists with a larger Q", "percent"),
        "z_score": real("metric", "standard deviations by which Q is under the random lists' mean"),
        "objective": real("", "Q; for several metrics, the sum of each Q over its random lists' mean"),
        "lower_bound": real("", "objective that no list can beat; NaN without the optimal method"),
        "gap": real("", "most by which the objective can exceed the best possible", "percent"),
        "candidate_selected": flag("candidate speaker", "whether the speaker is on the candidate list"),
        "candidate_quality": real("candidate metric", "Q of the candidate list"),
        "candidate_fom": real("candidate metric", "Figure of Merit of the candidate list", "percent"),
        "candidate_z_score": real("candidate metric", "z-score of the candidate list"),
        "candidate_objective": real("candidate", "objective of the candidate list"),
        "random_quality": real("metric draw", "Q of a random list under the same constraints"),
        "coverage": real("metric", "weighted mean of speaker_coverage", "percent"),
        "random_coverage": real("metric percentile", "coverage of the random lists", "percent"),
        "speaker_coverage": real(
            "metric speaker", "1 − distance to the reference ÷ mean distance in the pool", "percent"
        ),
        "cluster_size": count("metric speaker", "speakers that a chosen one stands for, themselves too"),
        "isolated": count("metric", "chosen speakers who stand only for themselves"),
        "little_data": flag("speaker", "whether the speaker has too little data to be chosen"),
        "worth_a_listen": text("speaker", "why a chosen speaker should be checked; empty if no reason"),
        "group_attribute": text("group", "column of the speaker table"),
        "group_value": text("group", "value or band of that column"),
        "group_pool": count("group", "speakers of the pool in the group"),
        "group_selected": count("group", "chosen speakers in the group"),
        "group_coverage": real("metric group", "mean speaker_coverage of the group", "percent"),
        **METRIC,
        **SPEAKER,
        "candidate": text("candidate", "method, and the metric that it worked on"),
        "percentile": real("percentile", "percentile of the random lists", "percent"),
    },
}
