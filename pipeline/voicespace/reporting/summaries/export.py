"""What `export` says."""

from collections.abc import Mapping

import pandas as pd

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table
from voicestore.errors import some


def export(written: pd.DataFrame) -> Summary:
    about = {str(name): value for name, value in written.attrs.items()}
    frame = written[["folder", "speakers", "utterances"]].assign(minutes=written.seconds / 60)
    audio = " with their audio, checksums and a datasheet" if about["copy"] else ""
    cure = " --keep-flagged keeps the flagged ones." * bool((written.not_speech + written.set_aside).any())
    left_out, flagged, rates = about["left_out"], about["flagged"], about["rates"]
    copied = 0 if about["copy"] else about["copied"]
    notes = {
        f"Takes left out: {_counted(left_out)}.{cure}": left_out,
        f"Takes written, and marked under `flag`: {_counted(flagged)}.": flagged,
        f"{copied:,} takes were copied into `audio`, as other programs would misread their files.": copied,
        f"The recordings' rates differ: {some(rates)} Hz. --copy gives them one.": len(rates) > 1,
    }
    unchecked = ["To leave out takes that hold the wrong text, run `voicespace check WORKSPACE` first."]
    return Summary(
        [
            f"Wrote {about['name']} to {about['output']}, as {about['format']} manifests{audio}.",
            Table("export", "", frame),
            *([] if about["checked"] else unchecked),
        ],
        [note for note, applies in notes.items() if applies],
        data={**about, "folders": written.to_dict("records")},
    )


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(
        f"{count:,} ({reason})" for reason, count in sorted(counts.items(), key=lambda item: -item[1])
    )
