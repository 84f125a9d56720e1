"""The result of `select`."""

from voicestore.store.schema.variable import METRIC, SPEAKER, Variable, count, flag, real, text

POSITION = 40
MADE_BY = {"selection": "select"}

COUNTED = {
    "metric_weight": real("metric", "how much the metric counts, against 1 for the heaviest"),
    "in_population": flag("speaker", "whether the speaker is one of those to be represented"),
    "not_speech": flag("speaker", "whether most of the speaker's takes are not speech"),
    "group_attribute": text("group", "column of the speaker table"),
    "group_value": text("group", "value or band of that column"),
    "group_pool": count("group", "speakers of the population in the group"),
    **METRIC,
    **SPEAKER,
}

KINDS: dict[str, dict[str, Variable]] = {
    "selection": {
        "selected": flag("speaker", "whether the speaker is on the final list"),
        "reference": text("metric speaker", "nearest chosen speaker; empty if none has a distance"),
        "overall_reference": text("speaker", "nearest chosen speaker under all the metrics together"),
        "quality": real("metric", "the goal's measure; for cover Q, the total distance to the references"),
        "fom": real("metric", "Figure of Merit: random lists with a larger quality", "percent"),
        "z_score": real("metric", "standard deviations by which quality is under the random lists' mean"),
        "objective": real(
            "", "quality; for several metrics, each over its random mean, weighted and combined"
        ),
        "lower_bound": real("", "objective that no list can beat; NaN where none is proven"),
        "gap": real("", "most by which the objective can exceed the best possible", "percent"),
        "candidate_selected": flag("candidate speaker", "whether the speaker is on the candidate list"),
        "candidate_quality": real("candidate metric", "quality of the candidate list"),
        "candidate_fom": real("candidate metric", "Figure of Merit of the candidate list", "percent"),
        "candidate_z_score": real("candidate metric", "z-score of the candidate list"),
        "candidate_objective": real("candidate", "objective of the candidate list"),
        "random_quality": real("metric draw", "quality of a random list under the same constraints"),
        "coverage": real("metric", "weighted mean of speaker_coverage", "percent"),
        "random_coverage": real("metric percentile", "coverage of the random lists", "percent"),
        "speaker_coverage": real(
            "metric speaker", "1 − distance to the reference ÷ mean distance in the pool", "percent"
        ),
        "cluster_size": count("metric speaker", "speakers that a chosen one stands for, themselves too"),
        "isolated": count("metric", "chosen speakers who stand only for themselves"),
        "little_data": flag("speaker", "whether the speaker has too little data to be chosen"),
        "worth_a_listen": text("speaker", "why a chosen speaker should be checked; empty if no reason"),
        "group_selected": count("group", "chosen speakers in the group"),
        "group_coverage": real("metric group", "mean speaker_coverage of the group", "percent"),
        "unchosen_coverage": real("metric", "coverage of those who are not on the list", "percent"),
        "random_unchosen_coverage": real("metric", "its mean over random lists", "percent"),
        "random_equivalent": count(
            "", "size at which random lists do as well on average; -1 none, 0 unknown"
        ),
        "reserve": text("speaker rank", "who would best replace a chosen speaker; empty if nobody can"),
        "added": flag("speaker", "whether the speaker is chosen, and was not on the kept list"),
        "dropped": flag("speaker", "whether the speaker was on the kept list, and is not chosen"),
        "fresh_selected": flag("speaker", "with keep: whether the speaker would be on a fresh list"),
        "fresh_objective": real("", "with keep: objective of that fresh list"),
        "ranking_error": real(
            "metric", "in a large pool: error of the estimate by which the list is ranked", "percent"
        ),
        "total_cost": real("", "with cost: what the list costs"),
        "total_duration": real("", "with a length as n: audio of the chosen speakers", "s"),
        "own_size": count("", "with population: how many of its own speakers the list is set beside"),
        "own_coverage": real("metric", "with population: coverage by the best of its own", "percent"),
        "own_random_coverage": real(
            "metric", "with population: mean unchosen_coverage by random ones of its own", "percent"
        ),
        "left_out": flag("speaker", "with population: whether its own would seldom leave anyone so far"),
        **COUNTED,
        "rank": count("rank", "place among a speaker's reserves, from 1"),
        "candidate": text("candidate", "method, and the metric that it worked on"),
        "percentile": real("percentile", "percentile of the random lists", "percent"),
    },
}
