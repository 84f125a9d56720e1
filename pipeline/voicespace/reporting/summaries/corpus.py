"""What `synth` and `ingest` say."""

import pandas as pd
import xarray as xr

from voicespace.reporting import tables
from voicespace.reporting.summaries.base import Summary


def synth(speakers: pd.DataFrame) -> Summary:
    return Summary([f"A synthetic corpus of {len(speakers)} speakers is ready to ingest."])


def ingest(features: xr.Dataset) -> Summary:
    return Summary([tables.corpus.corpus_summary(features)], details=tables.corpus.audit(features))
