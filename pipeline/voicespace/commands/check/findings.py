"""Rules that turn a take's measurements into findings, worded so that a person can verify them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace import checking
from voicespace.acoustics import speech
from voicespace.acoustics.alignment import STEP
from voicespace.acoustics.arrays import Integers, components, robust_deviation
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.commands.check.measuring import TIMBRE
from voicespace.data.copies import is_cut_short
from voicespace.data.retakes import ANOTHER_TEXT, NO_SPEECH


class Limits(NamedTuple):
    """Fixed limits on a take, as in a recording contract, in dB, dBFS, seconds and Hz.

    Without a limit on level, noise or bandwidth, a take is judged against the rest of the corpus.
    """

    min_snr: float | None = None
    min_level: float | None = None
    max_level: float | None = None
    min_duration: float | None = None
    max_duration: float | None = None
    min_bandwidth: float | None = None


class Rule(NamedTuple):
    """One test for a fault."""

    # Which takes have the fault.
    broken: pd.Series
    # `kind: detail`. Column names in braces are filled in for each take.
    reason: str
    # The column that has the fault's time within the take, if the fault has a place.
    at: str = ""


def find_faults(takes: pd.DataFrame, copy_pairs: Integers, limits: Limits) -> pd.DataFrame:
    """Return a row for each kind of fault in each take, the gravest first.

    The columns are the take's position as `utterance`, the `reason`, its `time`, and `batch`. `unused`
    repeats the reason if the fault is certain: the take has no speech, or is clearly another prompt.

    Args:
        takes: Has the columns of `takes_to_check`, `read_measurements` and `transcript_columns`, and
            `is_compared`, which says whether the take was compared with other readers.
        copy_pairs: The rows of takes that are copies of each other, with shape (pairs, 2).
    """
    takes = takes.assign(excess=takes.cost - takes.groupby("words").cost.transform("median"))
    takes["excess"] = takes.excess.where(takes.is_compared)
    takes["is_poor"] = takes.excess > _threshold(checking.EXCESS_COST, takes.excess)
    names = (
        takes.text.where(takes.text == "", '"' + takes.text + '"').replace("", np.nan).fillna(takes.prompt)
    )
    takes["sounds_like"] = takes.rival.map(names.groupby(takes.words).first()).fillna(takes.rival)
    takes["is_rivals"] = takes.is_poor & (takes.rival_lead > _threshold(checking.RIVAL_LEAD, takes.excess))
    has_more_noise = takes.noise > takes.noise.median() + _threshold(checking.MORE_NOISE, takes.noise)
    takes["is_noisy"] = has_more_noise & (takes.snr < checking.POOR_SNR)
    # `cliff` is where the spectrum drops sharply. `bandwidth` distinguishes that from a formant's slope and
    # also detects a gentle filter, but is only measured up to 8 kHz.
    is_cliff = ~(takes.bandwidth > takes.cliff / checking.NARROW)
    takes["cliff"] = takes.cliff.where(is_cliff, takes.rate / 2)
    is_dull = takes.flag.str.startswith("narrow band")
    takes["band"] = takes.cliff.mask(is_dull, np.fmin(takes.cliff, takes.bandwidth))
    takes["sounds_bad"] = np.any([rule.broken for rule in _sound_rules(takes, limits)], axis=0)
    takes["copy_of"] = _find_originals(takes, copy_pairs)
    takes["speech_start"] = takes.before / FRAME_RATE
    takes["speech_end"] = takes.duration - takes.after / FRAME_RATE
    silent = _apply(_speech_rules(takes), takes).drop_duplicates("utterance")
    others = _apply(_rules(takes, limits), takes)
    others = others[~others.utterance.isin(silent.utterance)]
    # A take of another text has not also lost or repeated a part of its own text.
    is_other_text = others.utterance.isin(others.utterance[others.kind == ANOTHER_TEXT])
    found = pd.concat([silent, others[~(is_other_text & others.kind.isin(checking.EDIT_GAIN))]])
    found = found.drop_duplicates(["utterance", "kind"], ignore_index=True)
    is_silent = (found.kind == NO_SPEECH) & found.utterance.map(~takes.used)
    is_swapped = (found.kind == ANOTHER_TEXT) & found.utterance.map(_is_another_sentence(takes))
    return found.assign(unused=found.reason.where(is_silent | is_swapped, ""), batch=found.utterance)


def _apply(rules: Iterable[Rule], takes: pd.DataFrame) -> pd.DataFrame:
    """Return the `utterance`, `kind`, `reason` and `time` for each take that breaks each rule."""
    rows = [
        (position, rule.reason.partition(":")[0], rule.reason.format_map(take), take.get(rule.at, np.nan))
        for rule in rules
        for position, take in takes[rule.broken].to_dict("index").items()
    ]
    types = {"utterance": int, "kind": "str", "reason": "str", "time": float}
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


def _speech_rules(takes: pd.DataFrame) -> Iterator[Rule]:
    """Yield the rules for takes without audible speech. Such a take gets only the first that it breaks."""
    # Loud noise can hide speech from the detector, but its level still rises and falls.
    is_faint = ~takes.used | (
        takes.speech_frames < min(speech.LEAST_SPEECH_SECONDS * FRAME_RATE, takes.speech_frames.median() / 4)
    )
    yield Rule(
        is_faint & takes.is_noisy & (takes.snr > 1),
        "noise: it drowns the speech, at an SNR of {snr:.1f} dB",
    )
    yield Rule(takes.speech == 0, f"{NO_SPEECH}: nothing rises above the background")
    yield Rule(~takes.used, f"{NO_SPEECH}: only a tone, a hum or noise")
    yield Rule(is_faint, f"{NO_SPEECH}: only a brief sound")


def _rules(takes: pd.DataFrame, limits: Limits) -> Iterator[Rule]:
    """Yield the rules for takes with speech, the gravest first."""
    copy = "the same recording as {copy_of}"
    yield Rule(takes.is_rivals & (takes.copy_of != ""), f"{ANOTHER_TEXT}: a copy, {copy}")
    yield Rule(takes.is_rivals, f"{ANOTHER_TEXT}: it sounds like {{sounds_like}}")
    least = np.minimum(checking.SUPPORT_SHARE * takes.support.quantile(0.75), checking.AMPLE_SUPPORT)
    yield Rule(takes.support < least, f'{ANOTHER_TEXT}: the recogniser heard "{{heard}}"')
    yield Rule(takes.copy_of != "", f"copy: {copy}")
    yield from _sound_rules(takes, limits)
    yield from _reading_rules(takes)
    for limit, name, sign, reason in (
        (limits.min_duration, "duration", -1, "too short: {duration:.2f} s, under the limit of %g"),
        (limits.max_duration, "duration", 1, "too long: {duration:.2f} s, over the limit of %g"),
        (limits.max_level, "level", 1, "high level: the speech is at {level:.1f} dBFS, over the limit of %g"),
    ):
        if limit is not None:
            yield Rule(sign * takes[name] > sign * limit, reason % limit)


def _sound_rules(takes: pd.DataFrame, limits: Limits) -> Iterator[Rule]:
    """Yield the rules for sound faults: narrow band, low level, clipping, noise and dropouts.

    Each rule is (mask of the takes that break it, reason). Bandwidth, level and SNR are judged against
    `limits` where one is set, and otherwise against the corpus's median.
    """

    def under(name: str, limit: float | None, outlying: pd.Series, reason: str) -> Rule:
        """Return a rule for values under the limit, or for the `outlying` takes if there is no limit.

        The rule is (mask, reason). It tests the column `name`, and its reason ends with the limit or the
        median.
        """
        if limit is None:
            return Rule(outlying, f"{reason}, where {takes[name].median():.0f} is usual")
        return Rule(takes[name] < limit, f"{reason}, under the limit of {limit:g}")

    narrow = takes.band < checking.NARROW * takes.band.median()
    yield under("band", limits.min_bandwidth, narrow, "narrow band: the sound ends at {band:.0f} Hz")
    quiet = _is_far_below(takes.level, checking.LEVEL_DB) | (takes.level < checking.LOWEST_LEVEL)
    yield under("level", limits.min_level, quiet, "low level: the speech is at {level:.1f} dBFS")
    yield Rule(
        takes.at_peak > speech.CLIPPED_SHARE,
        "clipping: {at_peak:.1%} of the samples are at the peak",
        "peak_at",
    )
    yield Rule(takes.crest < checking.CREST, "clipping: the waveform's peaks are flat", "peak_at")

    noisy = takes.is_noisy | _is_far_below(takes.snr, checking.SNR_DB) & (takes.snr < checking.GOOD_SNR)
    yield under("snr", limits.min_snr, noisy, "noise: the SNR is {snr:.1f} dB")
    yield Rule(
        takes.gaps > 0,
        "dropouts: {gaps:.0f} in the speech, the longest for {gap_seconds:.2f} s at {gap_at:.2f} s",
        "gap_at",
    )


_EDIT_AT = {
    "lost start": "speech_start",
    "lost end": "speech_end",
    "repeat": "repeat_at",
    "skipped words": "skip_at",
}


def _reading_rules(takes: pd.DataFrame) -> Iterator[Rule]:
    """Yield the rules for reading faults: repeats, another text, a lost start or end, and skipped words.

    Each rule is (mask of the takes that break it, reason), in order of priority. The last two find files cut
    in the middle of a sound, and also apply to takes that have no template.
    """
    yield Rule(
        takes.echo > checking.ECHO,
        "repeat: what is said at {echo_from:.1f} s comes again at {echo_at:.1f} s",
        "echo_at",
    )
    unlike = takes.excess + checking.ORDER_WEIGHT * (
        1 - takes.order / takes.groupby("words").order.transform("median")
    )
    yield Rule(
        (unlike > _threshold(checking.UNLIKE, unlike)) & ~takes.sounds_bad & ~(takes.echo > checking.ECHO),
        f"{ANOTHER_TEXT}: it is unlike the other speakers' takes of it",
    )

    edits = {
        "lost start": (takes.start_gain, "about the first {start_share:.0%} of the text is not there"),
        "lost end": (takes.end_gain, "about the last {end_share:.0%} of the text is not there"),
        "repeat": (
            takes.repeat_gain,
            "at {repeat_at:.1f} s, about {repeat_share:.0%} of the text starts again",
        ),
        "skipped words": (
            takes.skip_gain,
            "at {skip_at:.1f} s, about {skip_share:.0%} of the text is left out",
        ),
    }
    ends = {
        "lost start": (takes["head"], takes.before, takes.start_share),
        "lost end": (takes["tail"], takes.after, takes.end_share),
    }
    best = np.fmax.reduce([gain for gain, _ in edits.values()])
    alone = []
    for kind, (gain, detail) in edits.items():
        least = checking.EDIT_GAIN[kind][0] * takes.text_frames ** checking.EDIT_GAIN[kind][1]
        if kind in ends:
            end, margin, share = ends[kind]
            is_cut = (end > takes.level - checking.CUT_DB) & (end > takes.noise + checking.MORE_NOISE[0])
            # Where many files begin or end in speech, they were trimmed on purpose.
            is_cut &= is_cut.mean() < 0.2
            may_hide = (takes.snr < checking.GOOD_SNR) & (margin > STEP * share * takes.text_frames)
            least *= np.select(
                [may_hide & (end > checking.DITHER_DBFS), is_cut], [checking.HIDDEN, checking.CUT], 1
            )
            is_sure = (end > takes.level - checking.SURELY_CUT_DB) | (
                end > takes.noise + checking.CUT_OVER_NOISE_DB
            )
            alone.append(
                Rule(
                    is_cut & is_sure & ~(gain < 0),
                    f"{kind}: the file is cut in the middle of a sound",
                    _EDIT_AT[kind],
                )
            )
        # A template may hold a breath or a click that half of its readers lack.
        least += gain.groupby(takes.words).transform("median").clip(lower=0)
        # A jump near an end of the text is much the same as losing that end.
        yield Rule(
            takes.is_compared & (gain > least) & (gain > 0.8 * best), f"{kind}: {detail}", _EDIT_AT[kind]
        )
    yield from alone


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
    # Subtract each text's median timbre, where enough speakers read it, so that only the voice remains.
    texts = takes.words.where(takes.is_compared, "")
    timbre = takes[TIMBRE] - takes[TIMBRE].groupby(texts).transform("median")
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
