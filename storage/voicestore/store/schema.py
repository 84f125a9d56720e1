"""Declare each stored variable once. Datasets, their attributes and docs/results.md derive from this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Variable:
    """The dimensions, type, description and units of a stored variable."""

    dims: tuple[str, ...]
    dtype: DTypeLike
    long_name: str
    units: str = "1"

    @property
    def attrs(self) -> dict[str, Any]:
        """The variable's CF attributes: `long_name` and `units`."""
        return {"long_name": self.long_name, "units": self.units}


def _declarer(dtype: DTypeLike) -> Any:
    """Return a function that declares a variable of this type, given its dimensions and description."""
    return lambda dims, long_name, units="1": Variable(tuple(dims.split()), dtype, long_name, units)


text = _declarer(object)
flag = _declarer(bool)
single = _declarer("float32")
real = _declarer("float64")
short = _declarer("int16")
count = _declarer("int32")
index = _declarer("int64")

SPEAKER = {"speaker": text("speaker", "speaker id")}
METRIC = {"metric": text("metric", "distance metric")}
RAGGED = {
    "is_speech": flag("frame", "whether the frame is speech"),
    "frame_start": index("utterance", "first frame of the utterance", "frames"),
    "frame_count": index("utterance", "length of the utterance", "frames"),
    "utterance_prompt": text("utterance", "prompt read; empty if unknown"),
    "coefficient": count("coefficient", "order of the cepstral coefficient"),
}
TAKE = {"take": text("take", "id of the take, from its audio's content and its span")}


def _check_table(dimension: str) -> dict[str, Variable]:
    """Declare one of `check`'s tables, which has a row for each fault. Names start with `dimension`."""
    return {
        f"{dimension}_speaker": text(dimension, "who is to record"),
        f"{dimension}_prompt": text(dimension, "the prompt; empty if it has no name"),
        f"{dimension}_text": text(dimension, "its text; empty if unknown"),
        f"{dimension}_file": text(dimension, "the faulty take's audio file, relative to the corpus"),
        f"{dimension}_start": real(dimension, "start of the take within the file", "s"),
        f"{dimension}_reason": text(dimension, "the kind of fault, a colon, and what to listen for"),
        f"{dimension}_time": real(
            dimension, "time of the fault within the take; NaN if it has no place", "s"
        ),
        f"{dimension}_new": flag(dimension, "whether the check before did not list it"),
        f"{dimension}_id": text(dimension, "id of the row, by which an answer finds its take"),
        f"{dimension}_decided": text(dimension, "the answer that stands: yes, no, or empty"),
        f"{dimension}_utterance": index(dimension, "position in `features`; -1 if the take is not there"),
        f"{dimension}_model": index(dimension, "that of a good take to hear beside it; -1 if there is none"),
    }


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

# The variables of each kind of result, in the order in which the commands make them.
SCHEMA: dict[str, dict[str, Variable]] = {
    # What `group` returns. It is not stored: its manifest is.
    "group": {
        "path": text("take", "audio file"),
        "speaker": text("take", "id that the take is given"),
        "listed_speaker": text("take", "id that the corpus gave it; empty if none"),
        "start": real("take", "start of the take within the file", "s"),
        "end": real("take", "end of the take within the file; NaN if it is the file's", "s"),
        "channel": index("take", "channel that the corpus names; -1 if none"),
        "duration": real("take", "length of the take", "s"),
        "ungrouped_path": text("ungrouped", "audio file of a take that is given no id"),
        "ungrouped_reason": text("ungrouped", "why"),
    },
    # The result of `script`. It is returned and written as a table, and no workspace holds it.
    "script": {
        "text": text("prompt", "sentence to read"),
        "phones": text("prompt", "its phones, with spaces between them"),
        "history": text("prompt", "part of the encoded record of used ids and struck prompts, for `keep`"),
        "kept": flag("prompt", "whether it comes from the earlier script"),
        "prompt": text("prompt", "prompt id"),
        "count": index("unit", "occurrences in the script"),
        "pool_count": index("unit", "occurrences in the pool"),
        "need": index("unit", "occurrences asked for; 0 if the unit is too rare or only in unreadable text"),
        "unit": text("unit", "phone, diphone or triphone, with spaces between its phones"),
        "length": index("", "phones in the script"),
        "cost": real("", "the sentences' lengths or given costs, and their charges for rare words"),
        "bound": real("", "no script that meets the needs costs less; NaN for a script of a given size"),
        "imbalance": real("", "total variation between the script's phones and the pool's"),
        "random_units": real("", "mean number of units in random scripts of the same length"),
        "random_running": real("", "mean share of the pool's running units that those hold"),
        "random_imbalance": real("", "their mean imbalance"),
    },
    # The results of `ingest`.
    "cuts": {
        "cut_key": text("cut", "hash of the long recording, a colon, and a hash of its script and language"),
        "cut_line": index("cut", "line of the script, from 0; -1 in a row that only says the file was read"),
        "cut_start": real("cut", "start of the line's last reading, before any correction", "s"),
        "cut_end": real("cut", "its end", "s"),
        "cut_channel": short("cut", "channel of the file, from 0"),
        "cut_doubt": text("cut", "why the cut is doubtful; empty if it is not"),
    },
    "features": {
        "mfcc": single("frame coefficient", "mel-frequency cepstrum; NaN between utterances"),
        **RAGGED,
        **SPEAKER,
        "utterance_name": text("utterance", "name of the utterance in its corpus"),
        "utterance_speaker": text("utterance", "speaker of the utterance"),
        "speech_frames": index("utterance", "speech in the utterance", "frames"),
        "snr": real("utterance", "level of the speech above that of the noise", "dB"),
        "flag": text("utterance", "what the audit doubts; empty if nothing"),
        "audio_path": text(
            "utterance", "audio file, relative to the corpus; `open_result` makes it absolute"
        ),
        "audio_channel": count("utterance", "channel of the file, from 0"),
        "audio_start": real("utterance", "start within the file", "s"),
        "audio_end": real("utterance", "end within the file; NaN for its end", "s"),
        "audio_seconds": real("utterance", "length of the utterance's audio", "s"),
        "audio_stamp": text("utterance", "hash of the file's content"),
        "audio_rate": count("utterance", "sample rate of the file", "Hz"),
        "audio_access": text("utterance", "what can read the file, if it is mono and its header tells"),
        "utterance_text": text("utterance", "what is said; empty if unknown"),
        "several_speak": flag("utterance", "whether other channels of the file hold other speech"),
        "share_at_peak": real("utterance", "share of the samples that are at the peak"),
        "spectrum": real("utterance spectrum_measure", "measure of the spectrum, for the flags"),
        "spectrum_measure": text("spectrum_measure", "name of that measure"),
        "fingerprint": text("utterance", "hash of the decoded samples"),
        "content_key": text("utterance", "hash of all that decides the utterance's frames"),
        "listed_row": index("utterance", "position among the listed takes, before any proved unusable"),
        "rejected_path": text("rejected", "audio file left out"),
        "rejected_speaker": text("rejected", "its speaker; empty if unknown"),
        "rejected_prompt": text("rejected", "its prompt; empty if unknown"),
        "rejected_reason": text("rejected", "why it was left out"),
    },
    "speakers": SPEAKER,
    # `ingest` fills each number that is declared here with the function of its name in acoustics/traits.py.
    "measures": {
        "pitch": real("take", "median pitch", "Hz"),
        "pitch_range": real("take", "from the 10th to the 90th percentile of the pitch", "semitones"),
        "rate": real("take", "speaking rate, pauses included", "syllables a second"),
        "pause_share": real("take", "share of pauses, from the first sound of speech to the last"),
        "snr": real("take", "level of the speech above that of the noise", "dB"),
        "level": real("take", "level of the speech", "dBFS"),
        "bandwidth": real("take", "highest frequency of the speech, up to half the analysis rate", "Hz"),
        "content_key": text("take", "that of the take in `features`"),
        **TAKE,
    },
    "columns": TAKE,
    "corrections": {
        "apply": text("row", "the person's answer: yes, no or maybe"),
        "action": text("row", "merge, move or drop"),
        "speaker": text("row", "id that is merged, or that the take was filed under"),
        "to": text("row", "id that gets the takes"),
        "path": text("row", "audio file of the take, relative to the corpus"),
        "start": real("row", "start of the take within the file; NaN if not given", "s"),
        "end": real("row", "end of the take within the file; NaN if not given", "s"),
        "channel": real("row", "channel of the take; NaN if not given"),
        "score": real("row", "score in the audit that suggested the row; NaN if a person added it"),
        "why": text("row", "the audit's reason"),
        "note": text("row", "the person's remark"),
        "wordings": text("row", "hashes of the row, as each table has worded it"),
        "audio": text("row", "hash of the content of the take's file"),
        "copies": count("row", "files of the corpus that have that content"),
        "speaker_takes": text("row", "some takes of the merged id, by which it is known again"),
        "to_takes": text("row", "likewise for the id that gets the takes"),
    },
    "labels": {
        "phone": short("frame", "position in phone_name; -1 for silence or no label"),
        "phone_onset": flag("frame", "whether a phone starts at the frame"),
        "phone_name": text("phone_id", "name of the phone"),
        "phone_source": text("utterance", "origin of the phones: given, aligned, carried or none"),
        "group_source": text("utterance", "origin of the breath groups: given, aligned, carried or none"),
        "group_speaker": text("breath_group", "speaker of the breath group"),
        "group_name": text("breath_group", "name of the breath group, as PROMPT/GROUP"),
        "group_utterance": index("breath_group", "utterance that holds the breath group"),
        "group_start": index("breath_group", "first frame of the breath group", "frames"),
        "group_count": index("breath_group", "length of the breath group", "frames"),
        "label_frames": index("utterance", "length of the utterance", "frames"),
        "source_key": text("utterance", "hash of the utterance's audio, text and label files"),
        "content_key": text("utterance", "the same, with those of the takes that labels are carried from"),
        "problem_utterance": index("problem", "utterance whose labels could not be read or aligned"),
        "problem_path": text("problem", "its audio file"),
        "problem_reason": text("problem", "what went wrong"),
    },
    # The results of `check`.
    "inspection": {
        "content_key": text("inspected", "that of the take in `features`"),
        "words": text("inspected", "its text in plain form, or else its prompt"),
        "evidence": single("inspected clue", "what was measured, for the rules of `check`"),
        "clue": text("clue", "name of that measure"),
        "rival": text("inspected", "the other words that the take fits best; empty if none were tried"),
        "template_words": text("template", "the words that a template is of"),
        "template_takes": text("template", "content keys of the takes that it is the mean of"),
        "template_count": index("template", "its length", "frames of 30 ms"),
        "template_frames": single("template_frame template_coefficient", "the templates, end to end"),
    },
    "transcripts": {
        "pair": text("transcript", "the take's `content_key` in `features`, its own language, and its words"),
        "support": real("transcript", "how much likelier the audio makes them than chance", "nats a token"),
        "language": text("transcript", "the recogniser's code for the language; empty if it used none"),
        "misread": real("transcript", "how badly the worst word fits; NaN for Whisper"),
        "misread_word": text("transcript", "that word"),
        "misread_at": real("transcript", "its time within the take", "s"),
        "heard": text("transcript", "the recogniser's transcript, where the text fits badly"),
    },
    "overruled": {"id": text("row", "up to format 3: id of a row that a person has overruled")},
    "check": {
        **_check_table("retake"),
        "retake_path": text("retake", "the same file where it is now; empty for a missing take"),
        **_check_table("spare"),
        **_check_table("overruled"),
        "speaker": text("speaker", "speaker id"),
        "good": count("speaker", "takes that need no retake"),
        "faulty": count("speaker", "takes to record again"),
        "missing": count("speaker", "takes that are owed and have not come"),
        "completeness": real("speaker", "the good takes' share of those three"),
        "take": text("take", "id of the take"),
        "take_flag": text("take", "its gravest fault that was not overruled; empty if it has none"),
        "unused": text(
            "take", "why it is not used: another text, no speech, or replaced by a requested retake"
        ),
    },
    # Each take's vector from a trained speaker model.
    "embeddings": {
        "embedding": single("utterance dimension", "the take's speaker vector, of unit length"),
        "content_key": text("utterance", "the take's key in features, by which its vector is used again"),
    },
    # How unsure a speech recogniser is of each speaker.
    "uncertainty": {
        "uncertainty": real("take", "recogniser's entropy for each letter; NaN if it was not heard", "bits"),
        **TAKE,
    },
    # The results of `distances`.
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
    # The results of `audit`.
    "descriptions": {
        "vector": single("utterance statistic", "statistics of the take's speech; NaN if it has too little"),
        "sketch": Variable(
            ("utterance", "sketch_entry"), "float16", "fingerprint by which copies are sought"
        ),
        "content_key": text("utterance", "the take's key in features, by which its rows are used again"),
    },
    "copies": {
        "pair_first": index("pair", "position in features of one of two takes that are one recording"),
        "pair_second": index("pair", "position of the other take"),
        "pair_likeness": real("pair", "correlation of the fine detail in their frames"),
        "pair_waveform": real("pair", "agreement of their waveforms; NaN if the audio was out of reach"),
    },
    "audit": {
        "twin_speaker": text("twin", "one of two ids that may be one person"),
        "twin_other": text("twin", "the other id"),
        "twin_score": real("twin", "how much nearer the two are than different people; likeliest first"),
        "twin_flagged": flag("twin", "whether the score passes the corpus's threshold"),
        "twin_contradiction": text("twin", "how the speaker table says they differ; empty if it does not"),
        "twin_utterance": index("twin", "position in features of a take of the one id, to listen to"),
        "twin_other_utterance": index("twin", "position of a take of the other id"),
        "twin_threshold": real("", "score above which a pair is flagged"),
        "stray_path": text("stray", "audio file of a take that may be under the wrong id"),
        "stray_take": text("stray", "the take, by its path in the corpus and any span or channel"),
        "stray_speaker": text("stray", "id that the take is under"),
        "stray_sounds_like": text("stray", "other speaker whom it is most like"),
        "stray_is_clear": flag("stray", "whether it is much more like that speaker than like the next"),
        "stray_score": real("stray", "evidence that it is under the wrong id; likeliest first"),
        "stray_flagged": flag("stray", "whether the score passes the corpus's threshold"),
        "stray_utterance": index("stray", "position of the take in features"),
        "stray_own_utterance": index("stray", "position of a typical take of the id that it is under"),
        "stray_match_utterance": index("stray", "position of a take of the speaker whom it is most like"),
        "stray_threshold": real("", "score above which a take is flagged"),
        "mixed_speaker": text("mixed", "id that may hold two people"),
        "mixed_score": real("mixed", "how unlike its two voices are, from about 0 to 1; likeliest first"),
        "mixed_flagged": flag("mixed", "whether the score passes the corpus's threshold"),
        "mixed_takes": index("mixed", "takes under the id"),
        "mixed_second_takes": index("mixed", "those of them in the second voice"),
        "mixed_utterance": index("mixed", "position in features of a take in the first voice"),
        "mixed_second_utterance": index("mixed", "position of a take in the second voice"),
        "mixed_threshold": real("", "score above which an id is flagged"),
        "second_voice_utterance": index("second_voice", "position of each take in a flagged second voice"),
        "copy_take": text("copy", "take that is a copy of another"),
        "copy_speaker": text("copy", "id that it is under"),
        "copy_of_take": text("copy", "take that is held to be the original"),
        "copy_of_speaker": text("copy", "id that the original is under"),
        "copy_score": real("copy", "correlation of their fine detail; likeliest first"),
        "copy_flagged": flag("copy", "true unless a person has refused to drop it"),
        "copy_utterance": index("copy", "position of the copy in features"),
        "copy_of_utterance": index("copy", "position of the original"),
        "row_apply": text("row", "in the table of corrections: the person's answer; empty if there is none"),
        "row_suggestion": text("row", "the suggested answer: yes if the suspect is flagged, or else maybe"),
        "row_decided": text("row", "the answer that stood when the table was made"),
        "row_id": text("row", "ties the row to its audio, whatever that is called later"),
        "row_action": text("row", "merge, move or drop"),
        "row_speaker": text("row", "id to merge, or that the take is under"),
        "row_to": text("row", "id that gets the takes"),
        "row_path": text("row", "audio file of the take, relative to the corpus"),
        "row_start": real("row", "start of the take within the file; NaN if it is the whole", "s"),
        "row_end": real("row", "end of the take within the file; NaN if it is the whole", "s"),
        "row_channel": real("row", "channel of the take; NaN if the file has one"),
        "row_score": real("row", "score of the suspect"),
        "row_why": text("row", "the audit's reason"),
        "row_note": text("row", "the person's remark"),
        "row_list": text("row", "twin, stray, mixed or copy; empty for a row that was answered before"),
        "row_entry": index("row", "position of the suspect in that list"),
        "voice_speaker": text("voice", "id that has speech"),
        "voice_vector": single("voice voice_dimension", "mean direction of its takes"),
    },
    "leaks": {
        "leak_kind": text("leak", "speaker, twin, copy, text, or crowd for an id that is not a person"),
        "leak_item": text("leak", "the id, ids, takes or text that several panels have"),
        "leak_panels": text("leak", "those panels"),
        "leak_takes": index("leak", "its takes in them"),
        "split_column": text("", "column that names the panels"),
        "not_people": text("", "why most ids are not people, and the cure; empty if they are people"),
        "panel_speakers": index("panel_name", "speakers in the panel"),
        "panel_takes": index("panel_name", "takes in the panel"),
        "touched": real("overlap panel_name", "share of the panel's takes with such a tie to another panel"),
        "skew": real("aspect panel_name", "distance of the panel from the pool"),
        "random_skew": real("aspect panel_name", "its mean over random splits"),
        "skew_chance": real("aspect panel_name", "share of the random splits that are as far"),
        "panel_name": text("panel_name", "name of the panel"),
        "overlap": text("overlap", "a kind of leak, or `any` of them but text"),
        "aspect": text("aspect", "voices, or a column of the speakers or takes"),
    },
    # What `similar` returns, which is not stored, and the vectors that it keeps for the next question.
    "similar": {
        "distance": real("speaker", "cosine distance from the voice that was asked about; nearest first"),
        "own_as_far": real("speaker", "share of people whose own takes are at least as far apart"),
        "strangers_as_near": real("speaker", "share of pairs of different people who are at least as near"),
        "pitch_difference": real("speaker", "the speaker's pitch above that of the voice", "semitones"),
        "rate_difference": real(
            "speaker", "the speaker's rate above that of the voice", "syllables a second"
        ),
        "own_distance": real("", "median distance between one person's takes; NaN if it cannot be measured"),
        "stranger_distance": real("", "the same between different people's"),
        "voice": text("", "the speaker or file that was asked about"),
        **SPEAKER,
    },
    "voiceprints": {
        "vector": single("speaker dimension", "mean direction of the speaker's takes"),
        "speech": index("speaker", "speech in those takes", "frames"),
        "centre": real("dimension", "what is subtracted from a take's vector"),
        "whitening": real("spectral whitened", "what its spectral part is then multiplied by"),
        "sample_vector": single("sample dimension", "direction of a take of a sample of the speakers"),
        "sample_speaker": index("sample", "position of its speaker"),
        "sample_speech": index("sample", "its speech", "frames"),
        **SPEAKER,
    },
    # The result of `select`.
    "selection": {
        "selected": flag("speaker", "whether the speaker is in the final selection"),
        "reference": text("metric speaker", "nearest chosen speaker; empty if none has a distance"),
        "overall_reference": text("speaker", "nearest chosen speaker under all the metrics together"),
        "quality": real("metric", "the goal's measure; for cover Q, the total distance to the references"),
        "fom": real("metric", "Figure of Merit: random selections with a larger quality", "percent"),
        "z_score": real(
            "metric", "standard deviations by which quality is under the random selections' mean"
        ),
        "objective": real(
            "", "quality; for several metrics, each over its random mean, weighted and combined"
        ),
        "lower_bound": real("", "objective that no selection can beat; NaN where none is proven"),
        "gap": real("", "most by which the objective can exceed the best possible", "percent"),
        "candidate_selected": flag("candidate speaker", "whether the speaker is in the candidate selection"),
        "candidate_quality": real("candidate metric", "quality of the candidate selection"),
        "candidate_fom": real("candidate metric", "Figure of Merit of the candidate selection", "percent"),
        "candidate_z_score": real("candidate metric", "z-score of the candidate selection"),
        "candidate_objective": real("candidate", "objective of the candidate selection"),
        "random_quality": real("metric draw", "quality of a random selection under the same constraints"),
        "coverage": real("metric", "weighted mean of speaker_coverage", "percent"),
        "random_coverage": real("metric percentile", "coverage of the random selections", "percent"),
        "speaker_coverage": real(
            "metric speaker", "1 − distance to the reference ÷ mean distance in the pool", "percent"
        ),
        "cluster_size": count("metric speaker", "speakers that a chosen one stands for, themselves too"),
        "isolated": count("metric", "chosen speakers who stand only for themselves"),
        "little_data": flag("speaker", "whether the speaker has too little data to be chosen"),
        "worth_a_listen": text("speaker", "why a chosen speaker should be checked; empty if no reason"),
        "group_selected": count("group", "chosen speakers in the group"),
        "group_coverage": real("metric group", "mean speaker_coverage of the group", "percent"),
        "unchosen_coverage": real("metric", "coverage of those who are not in the selection", "percent"),
        "random_unchosen_coverage": real("metric", "its mean over random selections", "percent"),
        "random_equivalent": count(
            "", "size at which random selections do as well on average; -1 none, 0 unknown"
        ),
        "reserve": text("speaker rank", "who would best replace a chosen speaker; empty if nobody can"),
        "added": flag("speaker", "whether the speaker is chosen, and was not in the kept selection"),
        "dropped": flag("speaker", "whether the speaker was in the kept selection, and is not chosen"),
        "fresh_selected": flag("speaker", "with keep: whether the speaker would be in a fresh selection"),
        "fresh_objective": real("", "with keep: objective of that fresh selection"),
        "ranking_error": real(
            "metric", "in a large pool: error of the estimate by which the selection is ranked", "percent"
        ),
        "total_cost": real("", "with cost: what the selection costs"),
        "total_duration": real("", "with a length as n: audio of the chosen speakers", "s"),
        "own_size": count("", "with population: how many of its own speakers the selection is set beside"),
        "own_coverage": real("metric", "with population: coverage by the best of its own", "percent"),
        "own_random_coverage": real(
            "metric", "with population: mean unchosen_coverage by random ones of its own", "percent"
        ),
        "left_out": flag("speaker", "with population: whether its own would seldom leave anyone so far"),
        **COUNTED,
        "rank": count("rank", "place among a speaker's reserves, from 1"),
        "candidate": text("candidate", "method, and the metric that it worked on"),
        "percentile": real("percentile", "percentile of the random selections", "percent"),
    },
    # The result of `split`.
    "split": {
        "panel": text("speaker", "name of the speaker's panel, or panels if by take; empty if none"),
        "panel_size": count("panel_name", "speakers in the panel"),
        "mismatch": real("metric panel_name", "energy distance to the pool ÷ mean distance in it", "percent"),
        "random_mismatch": real("metric panel_name", "its mean over random panels of that size", "percent"),
        "supported_mismatch": real(
            "metric panel_name",
            "the mismatch to expect on other speech, by the metric's reliability",
            "percent",
        ),
        "is_arrival": flag(
            "speaker", "whether the speaker is in a panel, and was in none of an earlier split"
        ),
        "group_panel": count("panel_name group", "speakers of the panel in the group"),
        "panel_speech": real("panel_name", "with audio: speech that the panel keeps", "s"),
        "panel_duration": real("panel_name", "with audio: length of the takes that the panel keeps", "s"),
        "panel_takes": count("panel_name", "with audio: takes that the panel keeps"),
        "take_panel": short("utterance", "with audio: place of the take's panel in panel_name; -1 if none"),
        "withheld_takes": count(
            "speaker", "with audio: takes left out, as another panel has or had the recording"
        ),
        "dropped_speech": real("panel_name", "with audio: speech lost to keeping the prompts apart", "s"),
        "speaker_speech": real("speaker", "with audio: speech of the speaker that their panel keeps", "s"),
        "prompt_panel": text("prompt", "with disjoint_prompts: the one panel that keeps its takes"),
        "unprompted": count("", "with disjoint_prompts: takes with no prompt or text, which are all kept"),
        "label_column": text("label", "with balance or match: column of the takes"),
        "label_value": text("label", "with balance or match: class or band of that column"),
        "label_pool": count("label", "with balance or match: takes of the class in the population"),
        "label_takes": count(
            "panel_name label", "with balance or match: takes of the class that the panel keeps"
        ),
        **COUNTED,
        "panel_name": text("panel_name", "name of the panel"),
        "prompt": text("prompt", "words of the prompt, or its name where they are unknown"),
    },
    # The result of `diagnose`.
    "diagnosis": {
        "mean": real("group", "mean score of the group's rows"),
        "low": real("group", "lower end of its 95% interval, with the speaker as the unit"),
        "high": real("group", "upper end of that interval"),
        "others": real("group", "mean score of all other rows"),
        "p": real("group", "chance of a group that seems so much worse, corrected for all that were tried"),
        "finding": flag("group", "whether the model does worse there, beyond chance"),
        "strength": real("group", "z-score of the strongest test of the group"),
        "group_column": text("group", "the column or trait that defines the group, or `voices`"),
        "group_about": text("group", "the group in words, such as `slow speech`; may be empty"),
        "group_speakers": count("group", "speakers with a score in the group"),
        "collect": count("group", "the group's place among those to collect more of; 0 if it is not one"),
        "explained": real("", "held-out share of the speakers' variance that voices and traits account for"),
        "voices_matter": flag("", "whether they account for more than chance would"),
        "chance_share": real("", "share of the speakers' variance that comes from having few rows each"),
        "score": real("speaker", "the speaker's mean score; NaN if they have none"),
        "expected": real("speaker", "the score that their voice predicts; NaN unless voices matter"),
        "region": text("speaker", "the speaker's region of the voice space; empty without distances"),
        "group": text("group", "`all`, COLUMN=VALUE, COLUMN=LOW..HIGH, or voices=near SPEAKER"),
        **SPEAKER,
    },
    # The results of `experiment`, `train` and `evaluate`.
    "world": {
        "mcep": single("frame coefficient", "WORLD mel-cepstrum; NaN between utterances"),
        "f0": single("frame", "fundamental frequency; 0 if unvoiced", "Hz"),
        **RAGGED,
    },
    "experiment": {
        "accumulated_distance": real("split subset pairing", "equation 4; NaN beyond the paper's pairings"),
        "conversion_error": real(
            "split pairing components normalisation", "equations 5 to 7; NaN beyond the paper's pairings"
        ),
        "distortion": real("split pairing components", "mean frame distance from converted to target"),
        "difference": real("pairing baseline components", "distortion less the baseline's, mean over splits"),
        "difference_margin": real("pairing baseline components", "half its paired 95% t-interval"),
        "rms": real("split space coefficient", "equation 8, averaged over the test sentences"),
        "leaves": index("split", "leaves of the svqTree"),
        "depth": real("split", "mean depth of its leaves"),
        "role": text("split prompt", "use of the prompt: learning, source, target, test, or empty"),
        "class_overlap": real("", "joint classes, of 256, that hold both speakers", "percent"),
        "flat_kept": real("classes", "DTW pairs kept by a flat pairing of classes", "percent"),
        "tree_kept": real("split level", "DTW pairs that share a node at this depth of the tree", "percent"),
        "trajectory": real("space example_frame coefficient", "one test sentence, on the source's frames"),
        "split": count("split", "number of the split"),
        "subset": text("subset", "learning or test sentences"),
        "pairing": text("pairing", "how the training frames were paired"),
        "baseline": text("baseline", "pairing compared with"),
        "components": count("components", "Gaussians in the joint mixture"),
        "normalisation": text("normalisation", "mapping that the error is measured against"),
        "space": text("space", "the target's own frames, or the source's under a mapping"),
        "coefficient": RAGGED["coefficient"],
        "prompt": text("prompt", "prompt id"),
        "classes": count("classes", "classes of each speaker"),
        "level": count("level", "depth in the svqTree"),
    },
    "model": {
        "weight": real("component", "mixture: weight of the Gaussian"),
        "mean": real("component joint", "mixture: mean of source, source delta, target and target delta"),
        "covariance": real("component joint joint_other", "mixture: covariance of the same"),
        "global_variance": real("coefficient", "target's variance within an utterance"),
        "log_f0_mean": real("side", "mixture: mean of log F0 on voiced speech", "log Hz"),
        "log_f0_deviation": real("side", "mixture: standard deviation of the same", "log Hz"),
        "encoding_mean": single("encoded", "neighbours: mean encoding of the target's speech"),
        "projection": single("encoded axis", "neighbours: from an encoding to its principal components"),
        "bank_encoding": single("bank axis", "neighbours: principal components of each target frame"),
        "bank_mcep": single("bank dynamic", "neighbours: c1 to c24 of the same frame, and their deltas"),
        "slope": real("axis dynamic", "neighbours: regression of the second on the first"),
        "target_log_f0": real("", "neighbours: the target's mean of log F0", "log Hz"),
        "learned_prompt": text("learned", "prompt of an utterance that was learned from"),
        "learned_key": text("learned", "hash of its audio"),
        "coefficient": RAGGED["coefficient"],
        "side": text("side", "source or target"),
    },
    "evaluation": {
        "mcd": real("system prompt", "mel-cepstral distortion from the target's reading", "dB"),
        "f0_rmse": real("system prompt", "error of F0 where both are voiced; NaN if nowhere", "cents"),
        "voicing_error": real("system prompt", "frames voiced in only one of the two", "percent"),
        "similarity": real("system prompt", "likeness to the target's reading, by attrs' similarity_method"),
        "others_similarity": real("prompt", "similarity of the nearest other person; NaN where not heard"),
        "own_similarity": real("prompt", "similarity of another take of the target's; NaN if there is none"),
        "character_error": real("system prompt", "edits from transcript to reference_text", "percent"),
        "transcript": text("system prompt", "what the recogniser heard; empty without one"),
        "reference_text": text("prompt", "the prompt's text, or else the source's transcript"),
        "system": text("system", "converted, or each of several systems' names; then the source"),
        "prompt": text("prompt", "prompt id"),
    },
}
# The command that makes a kind, where their names differ.
MADE_BY = {
    **dict.fromkeys(
        ("cuts", "features", "speakers", "measures", "columns", "corrections", "labels"), "ingest"
    ),
    **dict.fromkeys(("inspection", "transcripts", "overruled"), "check"),
    **dict.fromkeys(("embeddings", "uncertainty"), "distances"),
    **dict.fromkeys(("descriptions", "copies", "leaks"), "audit"),
    "voiceprints": "similar",
    "selection": "select",
    "diagnosis": "diagnose",
    **dict.fromkeys(("world", "model"), "train"),
    "evaluation": "evaluate",
}
# A variable of a kind's main table, where the first variable is not one.
ROWS = {"features": "utterance_name", "check": "retake_id"}


def variable_of(kind: str, name: str, values: Any) -> xr.Variable:
    """Return values as an xarray variable with the dimensions, type and attributes declared for `name`."""
    variable = SCHEMA[kind][name]
    array = np.asarray(values, variable.dtype)
    if variable.dtype is object and array.size:
        array = np.array(list(map(str, array.flat)), object).reshape(array.shape)
    return xr.Variable(variable.dims, array, variable.attrs)


def dataset(kind: str, /, **values: Any) -> xr.Dataset:
    """Return a dataset of named arrays, each as the schema declares it for this kind of result."""
    return xr.Dataset({name: variable_of(kind, name, each) for name, each in values.items()})


def from_tables(kind: str, tables: Mapping[str, pd.DataFrame], /, **values: Any) -> xr.Dataset:
    """Return a dataset of tables and other arrays. Column `score` of table `twin` becomes `twin_score`."""
    columns = {f"{name}_{column}": table[column] for name, table in tables.items() for column in table}
    return dataset(kind, **columns, **values)


def table_of(result: xr.Dataset, name: str) -> pd.DataFrame:
    """Return the variables along the dimension `name` as a DataFrame. This inverts `from_tables`.

    Only data variables with that one dimension are included, and they lose the prefix `name_`.
    """
    own = {str(key): variable for key, variable in result.data_vars.items() if variable.dims == (name,)}
    return pd.DataFrame({key.removeprefix(f"{name}_"): variable.values for key, variable in own.items()})
