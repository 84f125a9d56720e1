"""A corpus's listing as a dataset, for `ingest --preview`. No audio is opened."""

import pandas as pd
import pyarrow as pa
import xarray as xr

from voicestore.inputs.columns import system_allocator
from voicestore.inputs.corpus import TAKE_COLUMNS, Listing
from voicestore.inputs.corpus.source import existing
from voicestore.store import schema


@system_allocator()
def preview(corpus: Listing, label_files: int) -> xr.Dataset:
    """The variables of `features` that the listing alone decides. Takes whose files are missing are left out.

    Its text stays in Arrow's arrays until a variable's `values` are asked for.
    """
    own_columns, corpus.takes = corpus.columns, corpus.takes[list(TAKE_COLUMNS)]
    corpus.leave_out(~existing(corpus.takes.path), "unreadable: no such file")
    takes, left_out = corpus.takes, corpus.left_out
    texts = {f"utterance_{name}": takes[name] for name in ("name", "speaker", "prompt", "text")}
    texts |= {"audio_path": takes.path, "rejected_path": left_out.path, "rejected_reason": left_out.reason}
    dataset = schema.dataset(
        "features", speaker=corpus.speakers, audio_start=takes.start, audio_end=takes.end
    )
    for name, column in texts.items():
        declared = schema.SCHEMA["features"][name]
        dataset[name] = declared.dims, pd.arrays.ArrowExtensionArray(pa.array(column)), declared.attrs
    return dataset.assign_attrs(
        layout=corpus.layout,
        label_files=label_files,
        skipped=skipped(corpus),
        folder=f"{corpus.root}/",
        take_columns=own_columns,
    )


def skipped(corpus: Listing) -> dict[str, int]:
    """How many audio files were passed over on purpose, by reason."""
    return {reason: len(paths) for reason, paths in corpus.skipped.items()}
