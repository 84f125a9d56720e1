"""Turn the decisions that formats 1 to 3 kept inside results into rows of the log."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from upath import UPath

from voicestore.errors import DamagedResult, InputError, tolerating
from voicestore.files import content_hash
from voicestore.inputs.corrections import Correction, finding_id
from voicestore.store import decisions as log
from voicestore.store.filing import subjects_of
from voicestore.store.results import Result, digest
from voicestore.store.subjects import Subjects, join_by
from voicestore.store.utterances import column

# The options that hold ids or keys. The log has rows of its own for the people whom they name.
_NOT_REQUESTS = ("include", "exclude", "pin", "keep", "twins", "continues", "columns", "answers")


def request_row(name: str, options: Mapping[str, Any]) -> dict[str, str]:
    """Return the log's row for the options that a split or selection was asked for with.

    The options are JSON in the row's `text`, without the `_NOT_REQUESTS`, which hold ids or keys.
    """
    request = {option: value for option, value in options.items() if option not in _NOT_REQUESTS}
    return {
        "question": log.REQUEST,
        "name": name,
        "verdict": "asked",
        "text": json.dumps(request, sort_keys=True),
    }


def earlier_decisions(
    root: UPath, names: Iterable[str], stored: Callable[[str], Result | None]
) -> pd.DataFrame:
    """Return the decisions in an old workspace's named results, as the first rows of its log.

    Only corrections, overruled retakes, selections and splits hold decisions, and the first two are skipped
    without `features`. `stored` returns the result of a name, or None. Nothing is written.

    Raises:
        InputError: A result that holds decisions is damaged.
    """
    features = stored("features")
    parts: list[Any] = []
    for name in names:
        kind = name.partition("/")[0]
        if kind not in ("corrections", "overruled", "selection", "split") or not (result := stored(name)):
            continue
        try:
            result.check()
        except DamagedResult as error:
            raise InputError(
                f"{name} in {root} is damaged ({error.cause}), and holds decisions that an upgrade must "
                f"keep. Restore {result.path} from a backup. To give them up, delete its file in "
                f"{root / 'current'}."
            ) from error
        if kind == "corrections" and features:
            parts.append(list(_correction_rows(result, features)))
        elif kind == "overruled" and features:
            subjects = subjects_of(features)
            parts.append(
                subjects.with_readings(log.as_rows(list(_overruled_rows(result, stored("check"), subjects))))
            )
        elif kind in ("selection", "split"):
            parts.extend(_choice_rows(name, result, _original_subjects(root, result, features)))
    rows = pd.concat([log.as_rows(), *map(log.as_rows, parts)], ignore_index=True)
    return log.stamp_rows(rows, log.UPGRADE, 0)


def _original_subjects(root: UPath, result: Result, features: Result | None) -> Subjects | None:
    """Return the corpus that a result was made from, if it is still stored, or else the present one.

    Return None if the original is gone and `features` is None.
    """
    with suppress(DamagedResult):
        return subjects_of(
            Result(root / "results" / f"features-{result.attrs['inputs'].get('features')}.zarr")
        )
    return subjects_of(features) if features else None


def _correction_rows(result: Result, features: Result) -> Iterator[dict[str, Any]]:
    """Yield a log row for each merge, move or drop in an old `corrections` result.

    A correction that was not applied gets the verdict `keep`. For a move or drop without a recorded hash, the
    file is hashed as it is now.
    """
    subjects = subjects_of(features)
    takes = subjects.takes
    takes_by_file = takes[takes["take"] != ""].groupby(["audio", "start"])["take"].first()

    def take_ids(marks: str) -> str:
        """Convert format 3's lines of file hash, channel and start to take ids with spaces between."""
        keys = ((audio, float(start)) for audio, _, start in map(str.split, marks.splitlines()))
        return " ".join(takes_by_file[key] for key in keys if key in takes_by_file.index)

    names = ["apply", "action", "speaker", "to", "path", "start", "end", "channel", "note", "why"]
    names += ["wordings", "audio", "copies", "speaker_takes", "to_takes"]
    for row in pd.DataFrame({name: result.read(name) for name in names}).to_dict("records"):
        span = {name: row[name] for name in ("start", "end", "channel") if not np.isnan(row[name])}
        span |= {"channel": int(span["channel"])} if "channel" in span else {}
        written = Correction(
            "", row["action"], row["speaker"], row["to"], row["path"], **span, note=row["note"]
        )
        is_merge = row["action"] == "merge"
        yield {
            "question": log.MERGE if is_merge else log.FILING,
            "verdict": row["action"] if row["apply"] == "yes" else "keep",
            "speaker": row["speaker"],
            "other": row["to"],
            "path": "" if is_merge else row["path"],
            **span,
            **{name: row[name] for name in ("note", "action", "why")},
            "speaker_takes": take_ids(row["speaker_takes"]),
            "other_takes": take_ids(row["to_takes"]),
            # Format 2 kept no hash, so the decision is bound to the file as it is now.
            "audio": "" if is_merge else row["audio"] or _hash_of(subjects.folder + row["path"]),
            "copies": row["copies"],
            "wording": f"{row['wordings']} {written.wording}".strip(),
            # A take that was dropped is not in these features, and will seem to arrive later.
            "known_until": 0 if is_merge else np.iinfo(np.int64).max,
        }


def _hash_of(path: str) -> str:
    """Return the hash of a file's content, or "" on any error in reading it."""
    with tolerating(OSError):
        return content_hash(path)
    return ""


def _overruled_rows(result: Result, check: Result | None, subjects: Subjects) -> Iterator[dict[str, Any]]:
    """Yield a log row for each retake request that a user overruled, from an old `overruled` result.

    Format 3 kept only the ids of the rows. An id that matches no present take or row is logged alone.
    """
    known = {finding_id(take["take"]): take for take in subjects.takes.to_dict("records") if take["take"]}
    if check:
        names = {"speaker": "speaker", "text": "prompt", "path": "file", "id": "id", "position": "utterance"}
        listed = pd.DataFrame({name: check.read(f"overruled_{stored}") for name, stored in names.items()})
        known |= {row["id"]: row for row in listed[listed.position < 0].to_dict("records")}
    for row_id in result.read("id"):
        subject = known.get(row_id.removesuffix("s"), {})
        row = {name: subject.get(name, "") for name in ("speaker", "take", "path", "text")}
        yield row | {
            "question": log.QUALITY,
            "verdict": "keep",
            # The id ends in `s` where only the take's sound was accepted.
            "text": "sound" if row_id.endswith("s") else row["text"],
            "speaker_takes": subjects.takes_of([row["speaker"]]).item(),
            "wording": row_id,
        }


def _choice_rows(name: str, result: Result, subjects: Subjects | None) -> Iterator[Any]:
    """Yield the log rows that record an old split or selection, a table at a time.

    First come the request and the excluded speakers. A selection then has its required and its selected
    speakers. A split has the recordings kept apart from their speakers (format 3 only), each speaker's panel,
    and each text's panel if texts were split. Without `subjects`, the rows list no takes.
    """
    options = result.attrs["options"]

    def people(question: str, speakers: Any, verdict: Any) -> pd.DataFrame:
        rows = pd.DataFrame({"speaker": pd.Series(speakers, dtype="str"), "verdict": verdict})
        takes = subjects.takes_of(rows.speaker).to_numpy() if subjects else ""
        return rows.assign(question=question, name=name, speaker_takes=takes)

    population = int(result.read("in_population").sum())
    corpus = result.attrs["inputs"].get("features") or digest(result.read("speaker").tolist())
    yield [
        request_row(name, options | {"seed": result.attrs["seed"], "speakers": population, "corpus": corpus})
    ]
    yield people(log.EXCLUSION, options.get("exclude", []), "excluded")
    if result.attrs["kind"] == "selection":
        yield people(log.EXCLUSION, options.get("include", []), "required")
        yield people(log.SELECTION, result.read("speaker")[result.read("selected")], "selected")
        return
    # Format 3 also knew the speakers who had left, and the recordings that each panel had.
    prefix = "known_" if result.has("known_speaker") else ""
    rows = people(log.PANEL, result.read(f"{prefix}speaker"), result.read(f"{prefix}panel"))
    if prefix:
        owners = rows.speaker[result.read("recording_speaker")].reset_index(drop=True)
        recordings = pd.DataFrame({"speaker": owners, "key": column(result, "recording_key").astype("str")})
        recordings["verdict"] = result.read("panel_name")[result.read("recording_panel")]
        is_own = recordings.verdict == owners.map(rows.set_index("speaker").verdict)
        rows["recordings"] = rows.speaker.map(join_by(recordings.key[is_own], owners[is_own]))
        elsewhere = join_by(recordings.key[~is_own], recordings.verdict[~is_own])
        yield {"question": log.PANEL, "name": name, "verdict": elsewhere.index, "recordings": elsewhere.array}
    yield rows[rows.verdict != ""]
    if result.has("prompt_panel"):
        yield {
            "question": log.TEXT,
            "name": name,
            "text": result.read("prompt"),
            "verdict": result.read("prompt_panel"),
        }
