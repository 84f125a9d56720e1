"""The commands `experiment`, `train` and `convert`."""

from typing import Annotated

from typer import Argument, Option

import voicespace
from voicespace.cli.options import Seed, Workspace, computing, integers

Source = Annotated[str, Option(metavar="SPEAKER", help="Whose voice is converted.")]
Target = Annotated[str, Option(metavar="SPEAKER", help="Whose voice it becomes.")]


@computing
def experiment(
    workspace: Workspace,
    source: Source,
    target: Target,
    protocol: Annotated[
        str, Option(metavar="paper|disjoint", help="Whether the learning prompts are shared.")
    ] = "paper",
    splits: Annotated[int, Option(help="Random divisions into learning and test prompts.")] = 16,
    pairing: Annotated[
        list[str] | None,
        Option(
            metavar="P...",
            help="none, mean_variance, dtw, svqtree_c, svqtree_t, inca, context, dtw_iterated. "
            "Default: the first five under paper, and all under disjoint.",
        ),
    ] = None,
    components: Annotated[
        list[str] | None, Option(metavar="K...", help="Mixture sizes. Default: 2 4 8 16.")
    ] = None,
    features: Annotated[
        str, Option(metavar="mfcc|world", help="With world, distortion is MCD in dB.")
    ] = "mfcc",
    seed: Seed = 0,
) -> None:
    """Compare ways of pairing frames for voice conversion."""
    from voicespace.cli import printing

    result = voicespace.experiment(
        workspace,
        source=source,
        target=target,
        protocol=protocol,
        splits=splits,
        pairings=pairing,
        components=integers("--components", components or ["2,4,8,16"]),
        features=features,
        seed=seed,
    )
    printing.experiment(result)


@computing
def train(
    workspace: Workspace,
    source: Source,
    target: Target,
    output: Annotated[str, Option(metavar="MODEL", help="Where to save the model.")],
    pairing: Annotated[
        str | None,
        Option(
            metavar="P",
            help="dtw, dtw_iterated, svqtree_t, inca or context. Default: the best that the data allow.",
        ),
    ] = None,
    components: Annotated[
        int | None, Option(metavar="K", help="Default: up to 32, by the amount of speech.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Train a voice conversion model, on parallel recordings or not."""
    from voicespace.cli import printing

    printing.train(
        voicespace.train(
            workspace,
            source=source,
            target=target,
            output=output,
            pairing=pairing,
            components=components,
            seed=seed,
        )
    )


@computing
def convert(
    model: Annotated[str, Argument(metavar="MODEL", help="What `train` saved.")],
    inputs: Annotated[list[str], Argument(metavar="IN...", help="Audio files or folders.")],
    output: Annotated[str, Option(metavar="DIR", help="Where to write the WAV files.")],
    seed: Annotated[int, Option(help="No effect: conversion does not depend on chance.")] = 0,
) -> None:
    """Convert recordings to the target's voice."""
    print(*voicespace.convert(model, inputs, output=output), sep="\n")
