"""Rules that turn a take's measurements into findings, worded so that a person can verify them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace import checking
from voicespace.acoustics import speech
from voicespace.acoustics.alignment import STEP
from voicespace.acoustics.arrays import Integers, components, robust_deviation
from voicespace.acoustics.cutting import DOUBTFUL
from voicespace.acoustics.mfcc import BANDS, FRAME_RATE
from voicespace.commands.check.measuring import TIMBRE
from voicespace.data.copies import is_cut_short
from voicespace.data.corpus import is_uncut
from voicespace.data.retakes import ANOTHER_TEXT, NO_SPEECH, natural_order


class Limits(NamedTuple):
    """Fixed limits on a take, as in a recording contract, in dB, dBFS, seconds and Hz.

    Without a limit on level, noise or bandwidth, a take is judged against the rest of the corpus.
    """

    min_snr: float | None = None
    min_level: float | None = None
    max_level: float | None = None
    min_duration: float | None = None
    max_duration: float | None = None
    min_margin: float | None = None
    max_margin: float | None = None
    min_bandwidth: float | None = None


class Rule(NamedTuple):
    """One test for a fault."""

    # Which takes have the fault.
    broken: pd.Series
    # `kind: detail`. Column names in braces are filled in for each take.
    reason: str
    # The column that has the fault's time within the take, if the fault has a place.
    at: str = ""


CHANGED_SETUP = "changed setup"
# Faults of a speaker's equipment or room. One that lasts is a single finding for all the takes that have it.
_LASTING = ("hum", "reverberation", "noise gate")
# For each edit of a reading: its prefix in `checking.Reading`, the column of its time, and its detail.
_EDITS = {
    "lost start": ("start", "speech_start", "about the first {start_share:.0%} of the text is not there"),
    "lost end": ("end", "speech_end", "about the last {end_share:.0%} of the text is not there"),
    "repeat": (
        "repeat",
        "repeat_at",
        "at {repeat_at:.1f} s, about {repeat_share:.0%} of the text starts again",
    ),
    "skipped words": (
        "skip",
        "skip_at",
        "at {skip_at:.1f} s, about {skip_share:.0%} of the text is left out",
    ),
}


def judge_takes(
    takes: pd.DataFrame, limits: Limits, rate: int, warn: Callable[[str], object]
) -> pd.DataFrame:
    """Return the takes with the columns that the rules derive from their measurements.

    Args:
        takes: Has the columns of `takes_to_check`, `read_measurements` and `transcript_columns`, and
            `has_template` and `is_compared`, which say whether one or enough other speakers read its text.
        rate: The analysis rate in Hz.
        warn: Receives each remark about the whole corpus.
    """
    takes = takes.assign(
        excess=(takes.cost - takes.groupby("words").cost.transform("median")).where(takes.is_compared),
        speech_start=takes.before / FRAME_RATE,
        speech_end=takes.duration - takes.after / FRAME_RATE,
        trailing=takes.after / FRAME_RATE,
        hum_db=takes.hum - takes.level,
    )
    if takes.support.quantile(0.75) < checking.LEAST_SUPPORT:
        warn(
            "The recogniser confirms few of the texts, so it was ignored. Check that it knows their "
            "--language, and that the texts belong to these takes."
        )
        takes[["support", "misread"]] = np.nan
    takes["is_poor"] = takes.excess > _threshold(checking.EXCESS_COST, takes.excess)
    names = (
        takes.text.where(takes.text == "", '"' + takes.text + '"').replace("", np.nan).fillna(takes.prompt)
    )
    takes["sounds_like"] = takes.rival.map(names.groupby(takes.words).first()).fillna(takes.rival)
    lead = _threshold(checking.RIVAL_LEAD, takes.excess)
    is_word = takes.speech_frames < STEP * checking.SENTENCE
    has_own_devices = _tolerance(takes) is checking.OWN_DEVICES
    # One word on an unknown device says little about the band or the text.
    takes["is_brief"] = has_own_devices & (is_word | (takes.text_frames < checking.SENTENCE))
    takes["is_rivals"] = takes.is_poor & (
        takes.rival_lead > np.maximum(lead, checking.WORD_LEAD * takes.is_brief)
    )
    # A dropout has two edges of silence too, but leaves the background at the ends of the take.
    has_silent_end = takes[["head", "tail"]].min(axis=1) < checking.DITHER_DBFS
    takes["gate_edges"] = (takes.gate_edges - 2 * takes.gaps).where(has_silent_end | (takes.gaps == 0), 0)
    # A gate leaves no background, so the noise that was measured is the weakest speech.
    takes["snr"] = takes.snr.mask(takes.gate_edges >= checking.STUDIO.gate_edges)
    has_more_noise = takes.noise > takes.noise.median() + _threshold(checking.MORE_NOISE, takes.noise)
    takes["is_noisy"] = has_more_noise & (takes.snr < checking.POOR_SNR)
    has_low_snr = _is_far_below(takes.snr, checking.SNR_DB) & (takes.snr < checking.GOOD_SNR)
    takes["has_noise"] = takes.is_noisy | has_low_snr
    # `cliff` is where the spectrum drops sharply. `bandwidth` distinguishes that from a formant's slope and
    # also detects a gentle filter, but is only measured up to 8 kHz.
    cliff = takes.cliff.mask(takes.bandwidth > takes.cliff / checking.NARROW, takes.rate / 2)
    takes["band"] = cliff.mask(takes.flag.str.startswith("narrow band"), np.fmin(cliff, takes.bandwidth))
    takes["usual_band"] = min(takes.band.median(), rate / 2)
    if has_own_devices:
        bands = takes.groupby("speaker").band
        own = bands.transform("median").where(bands.transform("size") >= checking.FEWEST_READERS)
        takes["usual_band"] = np.fmin(takes.usual_band, own)
    is_upsampled = takes.band < np.fmax(0.55 * takes.rate / 2, checking.NARROW * takes.band.median())
    is_upsampled &= takes.band >= checking.NARROW * takes.usual_band
    if is_upsampled.any() and not limits.min_bandwidth:
        warn(
            f"{is_upsampled.sum():,} takes end at about {takes.band[is_upsampled].median():.0f} Hz, and "
            "seem to be upsampled. To list them, give --min-bandwidth."
        )
    return takes


def find_faults(
    takes: pd.DataFrame, copy_pairs: Integers, limits: Limits, warn: Callable[[str], object]
) -> pd.DataFrame:
    """Return a row for each kind of fault in each take, the gravest first.

    The columns are the take's position as `utterance`, the `reason` and its `time`. `unused` repeats the
    reason if the fault is certain: the take has no speech, or is clearly another prompt. Rows of one kind and
    `batch` are one finding. A lasting fault that most speakers have is given to `warn` instead.

    Args:
        takes: From `judge_takes`.
        copy_pairs: The rows of takes that are copies of each other, with shape (pairs, 2).
    """
    sound = _apply(_sound_rules(takes, limits), takes)
    takes = takes.assign(sounds_bad=takes.index.isin(sound.utterance))
    takes["copy_of"] = _find_originals(takes, copy_pairs)
    silent = _apply(_speech_rules(takes), takes).drop_duplicates("utterance")
    others = [_apply(_text_rules(takes), takes), sound, _apply(_reading_rules(takes), takes)]
    found = pd.concat([*others, _apply(_contract_rules(takes, limits), takes)])
    # A take without speech has no other fault. Another text or loud noise also explains a poor alignment.
    unaligned = [*found.utterance[found.kind == ANOTHER_TEXT], *takes.index[takes.has_noise]]
    is_unaligned = found.utterance.isin(unaligned)
    is_of_reading = found.kind.isin([*_EDITS, "misread word"])
    found = found[~found.utterance.isin(silent.utterance) & ~(is_unaligned & is_of_reading)]
    found = pd.concat([silent, found]).drop_duplicates(["utterance", "kind"], ignore_index=True)
    is_silent = (found.kind == NO_SPEECH) & found.utterance.map(~takes.used)
    is_swapped = (found.kind == ANOTHER_TEXT) & found.utterance.map(_is_another_sentence(takes))
    found = found.assign(unused=found.reason.where(is_silent | is_swapped, ""), batch=found.utterance)
    return _join_batches(found, takes, warn)


def _join_batches(found: pd.DataFrame, takes: pd.DataFrame, warn: Callable[[str], object]) -> pd.DataFrame:
    """Add the changed setups, and give one `batch` to the findings of a fault that lasts for a speaker."""
    setups = _find_setups(takes.drop(found.utterance[found.kind != "reverberation"]))
    if found.empty and setups.empty:
        return found
    is_new_room = (found.kind == "reverberation") & found.utterance.isin(setups.utterance)
    found = pd.concat([found[~is_new_room], setups], ignore_index=True)
    speaker = found.utterance.map(takes.speaker)
    order = found.utterance.map(takes.groupby("speaker").cumcount())
    alike = found.assign(order=order).groupby([speaker, found.kind])
    size = alike.order.transform("size")
    span = alike.order.transform("max") - alike.order.transform("min")
    is_lasting = found.kind.isin(_LASTING) & (size >= checking.SETUP_TAKES) & (size > span / 2)
    found["batch"] = found.batch.mask(is_lasting, alike.utterance.transform("min"))
    found.loc[is_lasting, "reason"] += size.map(", and alike in {:,} of the speaker's takes".format)
    is_batch = is_lasting | (found.kind == CHANGED_SETUP)
    for kind, count in speaker[is_batch].groupby(found.kind).nunique().items():
        judged = (takes.speaker.value_counts() >= checking.SETUP_TAKES * (1 + (kind == CHANGED_SETUP))).sum()
        is_expected = kind == CHANGED_SETUP and _tolerance(takes) is checking.OWN_DEVICES
        if is_expected or count > max(2, judged / 2):
            warn(f"A property of the corpus is not listed: {kind}, in {count:,} of {judged:,} speakers.")
            found = found[~(is_batch[found.index] & (found.kind == kind))]
    return found


def _find_setups(takes: pd.DataFrame) -> pd.DataFrame:
    """Return a finding for each take in a run that was recorded with another microphone or in another room.

    A speaker's takes are taken to be recorded in order of arrival, and then of their paths.
    """
    takes = takes.dropna(subset=["noise", "decay"])
    takes = takes.assign(natural=natural_order(takes.stored)).sort_values(["arrival", "natural", "start"])
    # This scale turns a distance between cepstra into the RMS difference of the spectra, in dB.
    spectrum = _voice_timbre(takes) * 10 / np.log(10) / np.sqrt(BANDS)
    measures = {"spectrum": spectrum, "noise": takes[["noise"]], "reverberation": takes[["decay"]]}
    values = {name: each.to_numpy(float) for name, each in measures.items()}
    found = []
    for rows in takes.groupby("speaker").indices.values():
        for name, limits in checking.SETUP_STEPS.items():
            while run := checking.changed_run(values[name][rows], *limits):
                batch = takes.iloc[rows[run]]
                reason = (
                    f"{CHANGED_SETUP}: {len(batch):,} takes, from {batch.stored.iloc[0]} to "
                    f"{batch.stored.iloc[-1]}, differ from the speaker's others in their {name}, as from "
                    "another microphone or room"
                )
                found += [(position, CHANGED_SETUP, reason, "", batch.index[0]) for position in batch.index]
                rows = np.delete(rows, run)
    types: dict[str, Any] = {"utterance": int, "kind": "str", "reason": "str", "unused": "str", "batch": int}
    return pd.DataFrame(found, columns=list(types)).astype(types)


def _voice_timbre(takes: pd.DataFrame) -> pd.DataFrame:
    """Return each take's timbre, less its text's median where enough speakers read it."""
    texts = takes.words.where(takes.is_compared, "")
    return takes[TIMBRE] - takes[TIMBRE].groupby(texts).transform("median")


def _tolerance(takes: pd.DataFrame) -> checking.Tolerance:
    """Return the limits for own devices if the speakers' noise levels differ widely, else for a studio."""
    noise = takes.groupby("speaker").noise.median()
    differ = len(noise) >= checking.OWN_DEVICES_SPEAKERS and _deviation(noise) > checking.OWN_DEVICES_DB
    return checking.OWN_DEVICES if differ else checking.STUDIO


def _apply(rules: Iterable[Rule], takes: pd.DataFrame) -> pd.DataFrame:
    """Return the `utterance`, `kind`, `reason` and `time` for each take that breaks each rule."""
    rows = [
        (position, rule.reason.partition(":")[0], rule.reason.format_map(take), take.get(rule.at, np.nan))
        for rule in rules
        for position, take in takes[rule.broken].to_dict("index").items()
    ]
    types: dict[str, Any] = {"utterance": int, "kind": "str", "reason": "str", "time": float}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _is_another_sentence(takes: pd.DataFrame) -> pd.Series:
    """Return which takes are sentences that clearly match another prompt's template.

    A single word or a noisy take often matches another template by chance.

    The rival template must lead by more than `checking.CERTAIN_LEAD`. The take must not be noisy, and both
    its text and its speech must reach the length `checking.SENTENCE`.
    """
    is_one_word = (
        (takes.text != "") & ~takes.words.str.contains(" ") & (takes.text_frames < checking.LONGEST_WORD)
    )
    is_long = (takes.text_frames >= checking.SENTENCE) & (takes.speech_frames >= STEP * checking.SENTENCE)
    is_clear = takes.is_rivals & (takes.rival_lead > checking.CERTAIN_LEAD) & ~takes.is_noisy
    return is_clear & is_long & ~is_one_word


def readers_differ(takes: pd.DataFrame) -> pd.Series:
    """Return for each take whether at least half of the takes of its prompt fail to match its template.

    This happens when files share a number but not a text.

    A take fails to match if its `order` is under `checking.SHARED_ORDER`, or another template fits it better.
    Only takes that were compared count, and a prompt with none gives False.
    """
    read = takes[takes.order.notna()]
    is_unlike = (read.order < checking.SHARED_ORDER) | (read.rival_lead > 0)
    return takes.words.map(is_unlike.groupby(read.words).mean()) >= 0.5


def _speech_rules(takes: pd.DataFrame) -> list[Rule]:
    """Return the rules for takes without audible speech. Such a take gets only the first that it breaks."""
    is_faint = ~takes.used | (
        takes.speech_frames < min(speech.LEAST_SPEECH_SECONDS * FRAME_RATE, takes.speech_frames.median() / 7)
    )
    # Loud noise can hide speech from the detector, but its level still rises and falls.
    is_drowned = is_faint & takes.is_noisy & (takes.snr > 1)
    return [
        Rule(is_drowned, "noise: it drowns the speech, at an SNR of {snr:.1f} dB"),
        Rule(takes.speech == 0, f"{NO_SPEECH}: nothing rises above the background"),
        Rule(~takes.used, f"{NO_SPEECH}: only a tone, a hum or noise"),
        Rule(is_faint, f"{NO_SPEECH}: only a brief sound"),
    ]


def _text_rules(takes: pd.DataFrame) -> list[Rule]:
    """Return the rules for takes that are badly cut, another text or another take."""
    is_copy = takes.copy_of != ""
    is_same_file = (takes.copy_of == takes.stored) & ~takes.is_rivals
    least = np.minimum(checking.SUPPORT_SHARE * takes.support.quantile(0.75), checking.AMPLE_SUPPORT)
    return [
        Rule(takes.ingest_flag.str.startswith(DOUBTFUL), "{ingest_flag}"),
        Rule(is_uncut(takes), "long recording: {duration:.0f} s is far more than a prompt; see ingest --cut"),
        Rule(takes.is_rivals & is_copy, ANOTHER_TEXT + ": a copy, the same recording as {copy_of}"),
        Rule(takes.is_rivals, ANOTHER_TEXT + ": it sounds like {sounds_like}"),
        Rule(takes.support < least, ANOTHER_TEXT + ': the recogniser heard "{heard}"'),
        Rule(is_copy & is_same_file, "copy: it overlaps or repeats another take of this file"),
        Rule(is_copy & ~is_same_file & ~takes.is_rivals, "copy: the same recording as {copy_of}"),
    ]


def _sound_rules(takes: pd.DataFrame, limits: Limits) -> list[Rule]:
    """Return the rules for faults of sound. A limit on bandwidth, level or SNR replaces the usual rule."""

    def under(name: str, limit: float | None, outlying: pd.Series, reason: str) -> Rule:
        """Return a rule for values of a column under the limit, or for the `outlying` takes without one."""
        if limit is None:
            return Rule(outlying, f"{reason}, where {takes[name].median():.0f} is usual")
        return Rule(takes[name] < limit, f"{reason}, under the limit of {limit:g}")

    allowed = _tolerance(takes)
    narrow = (takes.band < checking.NARROW * takes.usual_band) & ~takes.is_brief
    quiet = _is_far_below(takes.level, allowed.level_db) | (takes.level < checking.LOWEST_LEVEL)
    hums = (takes.hum_db > allowed.hum_db) & (takes.hum > takes.noise - checking.HUM_MASKED_DB)
    usual = takes.decay.median()
    ratio = takes.decay / takes.rise
    echoes = (takes.decay < allowed.decay * usual) & (ratio < checking.DECAY_OVER_RISE * ratio.median())
    # One word has too few decays to judge.
    echoes &= takes.speech_frames >= STEP * checking.SENTENCE
    dropouts = "dropouts: {gaps:.0f} in the speech, the longest for {gap_seconds:.2f} s at {gap_at:.2f} s"
    return [
        under("band", limits.min_bandwidth, narrow, "narrow band: the sound ends at {band:.0f} Hz"),
        under("level", limits.min_level, quiet, "low level: the speech is at {level:.1f} dBFS"),
        Rule(
            takes.at_peak > allowed.clipped,
            "clipping: {at_peak:.1%} of the samples are at the peak",
            "peak_at",
        ),
        Rule(takes.crest < checking.CREST, "clipping: the waveform's peaks are flat", "peak_at"),
        Rule(hums, "hum: the mains at {mains:.0f} Hz, {hum_db:.0f} dB relative to the speech"),
        Rule(
            echoes,
            f"reverberation: sounds fade by {{decay:.0f}} dB in 80 ms, where {usual:.0f} is usual",
        ),
        under("snr", limits.min_snr, takes.has_noise & ~hums & ~echoes, "noise: the SNR is {snr:.1f} dB"),
        Rule(
            takes.gate_edges >= allowed.gate_edges,
            "noise gate: digital silence next to the speech",
            "gate_at",
        ),
        Rule(takes.gaps > 0, dropouts, "gap_at"),
    ]


def _reading_rules(takes: pd.DataFrame) -> list[Rule]:
    """Return the rules for repeats, another text, lost ends, and skipped or misread words."""
    order = takes.order / takes.groupby("words").order.transform("median")
    unlike = takes.excess + checking.ORDER_WEIGHT * (1 - order)
    is_echo = takes.echo > checking.ECHO
    is_unlike = (unlike > _threshold(checking.UNLIKE, unlike)) & ~(
        takes.sounds_bad | takes.is_brief | is_echo
    )
    is_cut = {"lost start": _is_cut(takes, "head"), "lost end": _is_cut(takes, "tail")}
    rules = [
        Rule(is_echo, "repeat: what is said at {echo_from:.1f} s comes again at {echo_at:.1f} s", "echo_at"),
        Rule(is_unlike, f"{ANOTHER_TEXT}: it is unlike the other speakers' takes of it"),
    ]
    best = takes[[f"{name}_gain" for name, _, _ in _EDITS.values()]].max(axis=1)
    is_explained = is_echo
    for kind, (name, time, detail) in _EDITS.items():
        gain = takes[f"{name}_gain"]
        least = checking.EDIT_GAIN[kind][0] * takes.text_frames ** checking.EDIT_GAIN[kind][1]
        if name == "skip":
            least *= (takes.text_frames / checking.PARAGRAPH).clip(lower=1)
        is_sure = pd.Series(False, takes.index)
        if kind in is_cut:
            end, margin = (takes["head"], takes.before) if name == "start" else (takes["tail"], takes.after)
            may_hide = (takes.snr < checking.GOOD_SNR) & (
                margin > STEP * takes[f"{name}_share"] * takes.text_frames
            )
            may_hide &= end > checking.DITHER_DBFS
            least *= np.select([may_hide, is_cut[kind]], [checking.HIDDEN, checking.CUT], 1)
            loud = np.fmin(takes.level - checking.SURELY_CUT_DB, takes.noise + checking.CUT_OVER_NOISE_DB)
            is_sure = is_cut[kind] & (end > loud) & ~(gain < 0)
        # A template may hold a breath or a click that half of its readers lack.
        least += (
            gain.where(takes.is_compared).groupby(takes.words).transform("median").clip(lower=0).fillna(0)
        )
        is_edited = (
            (gain > least)
            & (gain > 0.8 * best)
            & (takes.has_template if name == "skip" else takes.is_compared)
        )
        # A jump near an end of the text is much the same as losing that end.
        rules.append(Rule(is_edited & (~is_explained | (kind in is_cut)), f"{kind}: {detail}", time))
        rules.append(Rule(is_sure, f"{kind}: the file is cut in the middle of a sound", time))
        is_explained = is_explained | is_edited | is_sure
    floor, quartiles, medians = checking.MISREAD
    usual = min(quartiles * takes.misread.quantile(0.75), medians * takes.misread.median())
    misread = 'misread word: "{misread_word}" at {misread_at:.1f} s; the recogniser heard "{heard}"'
    return [*rules, Rule(takes.misread > max(floor, usual), misread, "misread_at")]


def _is_cut(takes: pd.DataFrame, end: str) -> pd.Series:
    """Return which files begin (`head`) or end (`tail`) in speech, unless many do and were trimmed so."""
    is_loud = takes[end] > np.fmax(takes.level - checking.CUT_DB, takes.noise + checking.MORE_NOISE[0])
    return is_loud & (takes[f"{end}_speech"] >= checking.CUT_SECONDS) & (is_loud.mean() < 0.2)


def _contract_rules(takes: pd.DataFrame, limits: Limits) -> list[Rule]:
    """Return a rule for each limit on duration, margins and the highest level that the user gave."""
    before = "margin: {speech_start:.2f} s before the speech"
    after = "margin: {trailing:.2f} s after the speech"
    table = [
        (limits.min_duration, "duration", "under", "too short: {duration:.2f} s", ""),
        (limits.max_duration, "duration", "over", "too long: {duration:.2f} s", ""),
        (limits.max_level, "level", "over", "high level: the speech is at {level:.1f} dBFS", ""),
        (limits.min_margin, "speech_start", "under", f"short {before}", "speech_start"),
        (limits.min_margin, "trailing", "under", f"short {after}", "speech_end"),
        (limits.max_margin, "speech_start", "over", f"long {before}", "speech_start"),
        (limits.max_margin, "trailing", "over", f"long {after}", "speech_end"),
    ]
    return [
        Rule(
            takes[name] > limit if side == "over" else takes[name] < limit,
            f"{reason}, {side} the limit of {limit:g}",
            time,
        )
        for limit, name, side, reason, time in table
        if limit is not None
    ]


def _deviation(values: pd.Series) -> float:
    """Return a robust standard deviation of the values, ignoring NaN. It is 0 if there are none."""
    return robust_deviation(values.dropna().to_numpy())


def _threshold(rule: tuple[float, float], values: pd.Series) -> float:
    """Return the larger of a fixed floor, `rule[0]`, and `rule[1]` robust standard deviations.

    The deviation is that of `values`. Their median is not added.
    """
    return max(rule[0], rule[1] * _deviation(values))


def _is_far_below(values: pd.Series, within: tuple[float, float]) -> pd.Series:
    """Return which values are several robust standard deviations below the median.

    The required distance is clipped to the range `within`.

    Before clipping, it is `checking.DEVIATIONS` deviations. `within` is in the values' own units.
    """
    return values.lt(values.median() - float(np.clip(checking.DEVIATIONS * _deviation(values), *within)))


def _find_originals(takes: pd.DataFrame, pairs: Integers) -> pd.Series:
    """Return for each copy the file that it is a copy of, and "" for the other takes.

    Among one speaker's versions of one item, the best is the original: the complete one, then one with no
    sound fault, then the first to arrive. Between speakers or items, the original matches its own text, came
    first, and sounds like its speaker's other takes. If that does not tell two takes apart, each is listed as
    a copy of the other.

    Takes are copies if rows of `pairs` link them, or they have the same fingerprint.
    """
    rows = np.arange(len(takes))
    first = pd.Series(rows).groupby(takes.fingerprint.to_numpy()).transform("min").to_numpy()
    links = np.concatenate([pairs, np.column_stack([rows, first])])
    takes = takes.assign(group=components(len(takes), *links.T))
    is_copied = takes.duplicated("group", keep=False)
    timbre = _voice_timbre(takes)
    voices = timbre[~is_copied].groupby(takes.speaker).mean().reindex(takes.speaker).to_numpy()
    takes["apart"] = np.linalg.norm((timbre - voices) / timbre.std(), axis=1)
    found = pd.Series("", takes.index, object)
    copies = takes[is_copied]
    versions = ["group", "speaker", "item"]
    copies = copies.assign(
        is_cut=is_cut_short(copies, versions),
        first_arrival=copies.groupby(versions).arrival.transform("min"),
    )
    for _, own in copies.groupby("group"):
        likely = own.sort_values(["is_cut", "sounds_bad", "arrival"]).drop_duplicates(versions).sort_index()
        likely = likely[likely.is_poor == likely.is_poor.min()]
        likely = likely[likely.first_arrival == likely.first_arrival.min()]
        likely = likely[~(checking.OWNER * likely.apart > likely.apart.min())]
        found[own.index] = likely.stored.iloc[0]
        found[likely.index[0]] = likely.stored.iloc[1] if len(likely) > 1 else ""
    return found
