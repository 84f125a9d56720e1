"""Apply a person's answers on the quality of takes: those to keep, and those that a retake replaces."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from voicespace.checking import FEWEST_READERS
from voicespace.data.answers import SOUND_ONLY
from voicespace.data.panels import text_keys
from voicestore.inputs.corrections import finding_id
from voicestore.store.decisions import QUALITY
from voicestore.store.workspace import Workspace

ANOTHER_TEXT = "another text"
NO_SPEECH = "no speech"
REQUESTED = "retake requested"
# To accept a take's sound says nothing about these faults.
GRAVE = (ANOTHER_TEXT, NO_SPEECH)


def script_lines(takes: pd.DataFrame) -> pd.DataFrame:
    """Return, for each take, its normalised `words` and the `item` of the script that it reads.

    Takes with the same `words` should sound alike. The words are one spelling of the text, or else the
    prompt. The `item` is the prompt, or the words if the prompt's name stands for many texts.

    A prompt stands for one text if more than half of its takes have the same words.
    """
    keys = text_keys(takes.text)
    # `text_keys` decides which texts are the same. Their readable spelling is part of a finding's id.
    spelling = pc.replace_substring_regex(pc.utf8_lower(pa.array(takes.text)), r"[^\pL\pM\pN]+", " ")
    words = pd.Series(spelling, takes.index, "str").str.strip().groupby(keys).transform("first")
    words = words.where(keys != "", takes.prompt)
    commonest = words.groupby([takes.prompt, words]).transform("size").groupby(takes.prompt).transform("max")
    is_one_text = (takes.prompt != "") & (2 * commonest > words.groupby(takes.prompt).transform("size"))
    return pd.DataFrame({"words": words, "item": takes.prompt.where(is_one_text, words)})


def wanted_readings(takes: pd.DataFrame, item: pd.Series) -> tuple[list[pd.Series], pd.Series]:
    """Return the keys that group each speaker's takes of one line, and how many good takes that line needs.

    A line that most speakers read twice needs two. For a line with few readers, the whole corpus decides.

    The keys are the speaker and the `item`, or the take's id where the item is empty. The number is given for
    each take. It is the lower median of the takes per reader of the line, or of all lines if the line has
    fewer than `FEWEST_READERS` readers.
    """
    slots = [takes.speaker, item.where(item != "", takes["take"])]
    counts = takes.groupby(slots).size()
    usual = slots[1].map(counts.groupby(level=1).quantile(0.5, interpolation="lower"))
    readers = slots[1].map(counts.groupby(level=1).size())
    return slots, usual.where(readers >= FEWEST_READERS, int(counts.quantile(0.5, interpolation="lower")))


def natural_order(paths: pd.Series) -> pd.Series:
    """Return keys by which paths sort with their numbers in order of size."""
    return paths.str.replace(r"\d+", lambda number: number[0].zfill(12), regex=True)


def fault_names(reasons: pd.Series) -> pd.Series:
    """Return the kind of fault that each reason starts with, spelt as in ids and in the log: `lost-end`."""
    return reasons.astype("str").str.replace(":.*", "", regex=True).str.replace(" ", "-")


def apply_answers(
    takes: pd.DataFrame, findings: pd.DataFrame, workspace: Workspace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the takes with their `flag`, `unused` and `answer`, and the findings with their `answer`.

    A take's flag is its first finding that no person has overruled. A take for which a person asked for a
    retake stays in use until a good retake has arrived. Then the newest good take replaces it and any other
    attempts.

    Args:
        findings: A row for each fault, the gravest first, with the take's position as `utterance`, the
            `reason`, `unused` for a certain fault, and the `batch` of findings that share one answer.
    """
    answers = _standing_answers(takes, workspace)
    findings = _answer_findings(findings.assign(fault=fault_names(findings.reason)), answers)
    still_open = findings[findings.answer != "keep"]
    by_take = still_open[["reason", "unused"]].replace("", None).groupby(still_open.utterance).first()
    by_take = by_take.reindex(takes.index).astype("str").fillna("")
    requested_at = still_open.groupby("utterance").known_until.min().reindex(takes.index)
    is_kept = takes.index.isin(answers.utterance) & (by_take.reason == "")
    answer = np.select([requested_at.notna(), is_kept], ["retake", "keep"], "")
    takes = takes.assign(flag=by_take.reason, unused=by_take.unused, answer=answer)
    if requested_at.notna().any():
        history = workspace.subjects().history[: len(takes)]
        replacement = _replacements(takes, requested_at, history.arrival)
        takes.loc[replacement.index, "unused"] = "replaced: by " + replacement.map(history.path)
    return takes, findings


def _standing_answers(takes: pd.DataFrame, workspace: Workspace) -> pd.DataFrame:
    """Return the log's last answer on each take and on each of its faults, with the take's `utterance`."""
    rows = workspace.decisions.standing(QUALITY)
    if rows.empty:
        return rows.assign(utterance=0)
    positions = workspace.subjects().find_takes(rows)
    if len(unbound := rows[(rows.speaker == "") & (rows.wording != "")]):
        # An earlier release kept only the id of a row whose take had left the corpus.
        by_id = pd.Series(takes.index, takes["take"].map(finding_id))
        positions = pd.concat(
            [unbound.wording.str.removesuffix("s").map(by_id).dropna().astype(int), positions]
        )
    answers = rows.loc[positions.index].assign(utterance=positions.array).reset_index(drop=True)
    answers = answers[answers.utterance.isin(takes.index)]
    answers = answers.drop_duplicates(["utterance", "fault"], keep="last")
    # A take that held another prompt's words needs no retake once it is filed under that prompt.
    is_refiled = (
        (answers.verdict == "retake")
        & answers.why.str.startswith(f"{ANOTHER_TEXT}: it sounds like")
        & (answers.text != answers.utterance.map(takes.prompt))
    )
    return answers[~is_refiled]


def _answer_findings(findings: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Return the findings with their `answer`, and with `known_until` where a retake was requested.

    The answer about a fault applies before the answer about its whole take. Keeping only a take's sound does
    not clear a fault in `GRAVE`. A request that no finding shows is added as the finding `REQUESTED`.
    """
    subject = ["utterance", "fault"]
    known = answers[[*subject, "verdict", "text"]].assign(known_until=answers.known_until.astype("Int64"))
    own = findings[subject].merge(known, how="left", on=subject).set_axis(findings.index)
    own = own.fillna(own.groupby([findings.batch, findings.fault]).transform("last"))
    whole = known[known.fault == ""].set_index("utterance").reindex(findings.utterance).set_axis(own.index)
    whole = whole[~((whole.text == SOUND_ONLY) & findings.reason.str.startswith(GRAVE))]
    given = own.fillna(whole)
    findings = findings.assign(
        answer=given.verdict.fillna(""), known_until=given.known_until.where(given.verdict == "retake")
    )
    is_shown = answers.set_index(subject).index.isin(findings.set_index(subject).index)
    has_faults = answers.utterance.isin(findings.utterance) | answers.utterance.duplicated(keep=False)
    unseen = answers[(answers.verdict == "retake") & ~is_shown & ((answers.fault != "") | ~has_faults)]
    reason = (f"{REQUESTED}: " + unseen.note.where(unseen.note != "", unseen.why)).str.removesuffix(": ")
    requests = known.loc[unseen.index, [*subject, "known_until"]]
    requests = requests.assign(reason=reason, answer="retake", unused="", batch=unseen.utterance)
    return pd.concat([findings, requests], ignore_index=True)


def _replacements(takes: pd.DataFrame, requested_at: pd.Series, arrival: pd.Series) -> pd.Series:
    """Return, indexed by the position of each replaced take, the position of the retake that replaces it.

    `requested_at` is when a retake was requested for each take, or NaN, on the same count as `arrival`.

    A retake is an unflagged take of the same speaker and line that arrived after the request. The newest
    retakes are kept, as many as were requested or as the line needs. Other attempts are replaced too, unless
    a person has kept them.
    """
    slots, wanted = wanted_readings(takes, script_lines(takes)["item"])
    table = takes[["flag", "answer", "path"]].assign(
        requested_at=requested_at, arrival=arrival, wanted=wanted
    )
    table = table[requested_at.notna().groupby(slots).transform("any")]
    replaced: dict[int, int] = {}
    # Of the takes that arrived together, `_v10` is newer than `_v9`.
    table["path"] = natural_order(table.path)
    for _, own in table.sort_values(["arrival", "path"], ascending=False).groupby(slots):
        requested = own[own.requested_at.notna()]
        attempts = own[(own.arrival > own.requested_at.min()) & (own.answer != "retake")]
        good = attempts[attempts.flag == ""]
        # A retake that was itself refused is only another attempt at the same request.
        first_requests = requested[requested.arrival <= requested.requested_at.min()]
        earlier_good = ((own.flag == "") & ~own.index.isin(attempts.index)).sum()
        winners = good[: max(len(first_requests), int(own.wanted.iloc[0]) - earlier_good)]
        if winners.empty:
            continue
        answered = requested[requested.requested_at < winners.arrival.max()]
        waiting = first_requests.index[len(winners) :]
        losers = answered.index.difference(waiting).union(attempts.index[attempts.answer != "keep"])
        replaced |= dict.fromkeys(losers.difference(winners.index), winners.index[0])
    return pd.Series(replaced, dtype=int)
