"""RTTM, as diarisers write it: a line for each turn. A speaker's id holds within one recording only."""

import numpy as np
import pandas as pd

from voicestore.errors import InputError
from voicestore.ids import tidy
from voicestore.inputs.columns import text_column
from voicestore.inputs.corpus.paths import resolve
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, named
from voicestore.inputs.corpus.subsets import subset_of_listing
from voicestore.inputs.corpus.utterances import Listing, take_frame, time_of


def read(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """The turns of all the files. A speaker is `RECORDING/ID`, and `group` finds who is in several."""
    turns = pd.DataFrame(
        [turn for file in named(files, r".*\.rttm") for turn in _turns(source, file)],
        columns=["folder", "subset", "recording", "channel", "start", "end", "speaker"],
    )
    corpora = []
    for (folder, subset), own in turns.groupby(["folder", "subset"]):
        names = text_column(own.recording)
        # NIST counts channels from 1. A recording whose turns are all on one leaves the choice to the audio.
        sides = own.groupby("recording").channel
        first = (sides.transform("min") > 0).astype(int)
        takes = take_frame(
            {"recording": names},
            speaker=[f"{name}/{speaker}" for name, speaker in zip(names, own.speaker, strict=True)],
            path=resolve(names, str(folder), source),
            name=[f"{name}-{start * 1000:08.0f}" for name, start in zip(names, own.start, strict=True)],
            channel=np.where(sides.transform("max") > 1 - (first == 0), own.channel - first, -1),
            start=own.start,
            end=own.end,
        )
        corpora.append(Listing("RTTM", source.root, takes, subset=str(subset)))
    return corpora


def _turns(source: CorpusFiles, file: str) -> list[tuple[str, str, str, int, float, float, str]]:
    turns, subset = [], subset_of_listing(source.relative(file))
    for line, row in enumerate(source.text(file).split("\n"), 1):
        if (cells := row.split())[:1] != ["SPEAKER"]:
            continue
        where = f"{file}, line {line}"
        if len(cells) < 8:
            raise InputError(f"{where}: a turn needs a recording, channel, start, duration and speaker.")
        start, length = time_of(cells[3], where), time_of(cells[4], where)
        if start < 0 or length < 0:
            raise InputError(f"{where}: a turn cannot start at {cells[3]} s and last {cells[4]} s.")
        if length and cells[7] != "<NA>":
            channel = int(cells[2]) if cells[2].isdecimal() else 1
            turns.append(
                (folder_of(file), subset, cells[1], channel, start, round(start + length, 9), tidy(cells[7]))
            )
    return turns
