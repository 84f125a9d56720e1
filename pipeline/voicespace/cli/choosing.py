"""The commands `distances` and `select`."""

import os
import re
from typing import Annotated, Any

from typer import Option

import voicespace
from voicespace.cli.options import Seed, Workspace, computing, integers
from voicestore.errors import InputError

Names = list[str] | None


@computing
def distances(
    workspace: Workspace,
    metric: Annotated[
        Names, Option(metavar="M...", help="dtw, gmm, cv, hmm. Default: all that the corpus allows.")
    ] = None,
    prompt: Annotated[Names, Option(metavar="P...", help="Use only these prompts.")] = None,
    wrong: Annotated[
        str | None, Option(metavar="TABLE", help="Speakers and units that dtw must leave out.")
    ] = None,
    screen: Annotated[bool, Option(help="Set aside takes that are unlike their unit.")] = True,
    vowel: Annotated[Names, Option(metavar="a=PHONE...", help="A phone that cv counts as a, i or u.")] = None,
    subtract_mean: Annotated[bool, Option(help="Take off each speaker's mean cepstrum.")] = True,
    seed: Seed = 0,
) -> None:
    """Compute the distance between every two speakers."""
    from voicespace.cli import printing

    vowels: dict[str, list[str]] = {}
    for name, _, phone in (entry.partition("=") for entry in vowel or []):
        vowels.setdefault(name, []).append(phone)
    printing.distances(
        voicespace.distances(
            workspace,
            metrics=metric,
            prompts=prompt,
            wrong=wrong,
            screen=screen,
            vowels=vowels,
            subtract_mean=subtract_mean,
            seed=seed,
        )
    )


@computing
def select(
    workspace: Workspace,
    n: Annotated[list[str], Option("-n", metavar="N...", help="How many to choose. Several give a curve.")],
    metric: Annotated[Names, Option(metavar="M...", help="Default: every current matrix.")] = None,
    method: Annotated[
        Names,
        Option(
            metavar="M...", help="optimal, kmedians, agglomerative, divisive, focal, hmm-pools. Default: all."
        ),
    ] = None,
    random_lists: Annotated[int, Option(metavar="K", help="How many to rank the list against.")] = 100_000,
    min_fom: Annotated[float, Option(help="The FOM to reach under every metric.")] = 95.0,
    include: Annotated[Names, Option(metavar="SPEAKER...", help="Must be on the list.")] = None,
    exclude: Annotated[
        Names, Option(metavar="SPEAKER...", help="Must not be, but are still represented.")
    ] = None,
    match: Annotated[
        Names, Option(metavar="COLUMN...", help="Keep its proportions. Age=30,45,60 sets bands.")
    ] = None,
    quota: Annotated[
        Names, Option(metavar="COLUMN=VALUE:LEAST-MOST...", help="As in Sex=Female:90-110 or Age=60..:20-.")
    ] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="How much each speaker counts.")] = None,
    embeddings: Annotated[
        Names, Option(metavar="[NAME=]FILE...", help="Speaker embeddings, as a further metric.")
    ] = None,
    matrix: Annotated[
        Names, Option(metavar="[NAME=]FILE...", help="A ready matrix, as a further metric.")
    ] = None,
    speakers: Annotated[
        str | None, Option(metavar="TABLE", help="A speaker table, in place of the one ingested.")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="CSV", help="Write every speaker and who stands for them.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Choose the speakers who stand best for all."""
    from voicespace.cli import printing

    sizes = integers("-n", n)
    selection = voicespace.select(
        workspace,
        sizes[0] if len(sizes) == 1 else sizes,
        metrics=metric,
        method=method,
        random_lists=random_lists,
        min_fom=min_fom,
        include=include,
        exclude=exclude,
        match=dict(map(_bands, match or [])),
        quotas=_quotas(quota or []),
        weight=weight,
        embeddings=_by_name(embeddings or []),
        matrices=_by_name(matrix or []),
        speakers=speakers,
        output=output,
        seed=seed,
    )
    printing.select(selection)


def _bands(entry: str) -> tuple[str, list[float]]:
    column, _, edges = entry.partition("=")
    try:
        return column, [float(edge) for edge in edges.split(",") if edge]
    except ValueError:
        raise InputError(f"--match {entry}: give a column, or its band edges as in Age=30,45,60.") from None


def _quotas(entries: list[str]) -> dict[str, dict[str, Any]]:
    quotas: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([^=]+)=(.+):(?=-?\d)(\d*)(-?)(\d*)", entry)):
            raise InputError(
                f"--quota {entry}: write it as in Sex=Female:90-110, Sex=Female:90- or Sex=Female:100."
            )
        column, value, least, dash, most = found.groups()
        quotas.setdefault(column, {})[value] = (
            (int(least or 0), int(most) if most else None) if dash else int(least)
        )
    return quotas


def _by_name(entries: list[str]) -> dict[str, str]:
    named = {}
    for entry in entries:
        name, _, file = entry.partition("=")
        if not file or os.path.exists(entry):
            name, file = os.path.splitext(os.path.basename(entry.rstrip("/")))[0], entry
        if name in named:
            raise InputError(f"Two metrics would be called {name}. Name each, as NAME=FILE.")
        named[name] = file
    return named
