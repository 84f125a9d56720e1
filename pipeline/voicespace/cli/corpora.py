"""The commands `synth` and `ingest`."""

from typing import Annotated

from typer import Argument, Option

import voicespace
from voicespace.cli.options import Seed, Workspace, computing


@computing
def synth(
    folder: Annotated[str, Argument(metavar="DIR", help="A new or empty folder.")],
    speakers: Annotated[int, Option(help="The Neologos corpus has 1000.")] = 40,
    prompts: Annotated[int, Option(help="The Neologos corpus has 45.")] = 12,
    sample_rate: Annotated[int, Option(metavar="HZ")] = 8000,
    seed: Seed = 0,
) -> None:
    """Write the built-in synthetic corpus, with labels and tables."""
    from voicespace.cli import printing

    printing.synth(
        voicespace.synth(folder, speakers=speakers, prompts=prompts, sample_rate=sample_rate, seed=seed)
    )


@computing
def ingest(
    corpus: Annotated[str, Argument(metavar="CORPUS", help="A folder, a manifest, or Kaldi or Lhotse data.")],
    workspace: Workspace,
    pattern: Annotated[
        str | None, Option(help="How paths name things, as in '{speaker}_{prompt}_*'.")
    ] = None,
    speakers: Annotated[str | None, Option(metavar="TABLE", help="A row for each speaker.")] = None,
    prompts: Annotated[str | None, Option(metavar="TABLE", help="The columns prompt and text.")] = None,
    labels: Annotated[
        str | None, Option(metavar="DIR", help="Label files. Default: beside the audio.")
    ] = None,
    align: Annotated[
        str | None, Option(metavar="en", help="Align English takes that have no labels.")
    ] = None,
    channel: Annotated[int | None, Option(metavar="K", help="The channel to use, counted from 0.")] = None,
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="Default: what 95% of files reach, up to 16000.")
    ] = None,
    raw_encoding: Annotated[
        str | None, Option(metavar="alaw|ulaw|pcm16", help="For files with no header.")
    ] = None,
    raw_rate: Annotated[int | None, Option(metavar="HZ", help="For files with no header.")] = None,
    encoding: Annotated[str | None, Option(help="Of text files. Default: UTF-8, UTF-16 or cp1252.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail if any file is left out.")] = False,
    max_loss: Annotated[float, Option(metavar="SHARE", help="Fail if more than this share is.")] = 0.1,
    seed: Annotated[int, Option(help="No effect: features do not depend on chance.")] = 0,
) -> None:
    """Analyse and audit a corpus."""
    from voicespace.cli import printing

    features = voicespace.ingest(
        corpus,
        workspace,
        pattern=pattern,
        speakers=speakers,
        prompts=prompts,
        labels=labels,
        align=align,
        channel=channel,
        sample_rate=sample_rate,
        raw_encoding=raw_encoding,
        raw_rate=raw_rate,
        encoding=encoding,
        strict=strict,
        max_loss=max_loss,
    )
    printing.ingest(features)
