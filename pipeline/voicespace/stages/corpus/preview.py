"""A corpus's listing as a dataset, for `ingest --preview`. No audio is opened."""

import xarray as xr

from voicestore.inputs.corpus import Corpus
from voicestore.store import schema


def preview(corpus: Corpus, label_files: int) -> xr.Dataset:
    """The variables of `features` that the listing alone decides."""
    listed = corpus.utterances
    return schema.dataset(
        "features",
        speaker=corpus.speakers,
        **{
            f"utterance_{name}": [getattr(u, name) for u in listed]
            for name in ("name", "speaker", "prompt", "text")
        },
        **{f"audio_{name}": [getattr(u, name) for u in listed] for name in ("path", "start", "end")},
        rejected_path=[utterance.path for utterance, _ in corpus.rejected],
        rejected_reason=[reason for _, reason in corpus.rejected],
    ).assign_attrs(
        layout=corpus.layout, label_files=label_files, skipped=skipped(corpus), folder=f"{corpus.root}/"
    )


def skipped(corpus: Corpus) -> dict[str, int]:
    """How many audio files were passed over on purpose, by reason."""
    return {reason: len(paths) for reason, paths in corpus.skipped.items() if paths}
