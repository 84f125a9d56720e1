"""`script`: choose the sentences that speakers will read."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from upath import UPath

from voicespace.acoustics.arrays import Floats, Integers, Mask, stream
from voicespace.commands.script.sentences import Pool, fingerprints, gather, prompt_ids
from voicespace.engine.cluster import one_blas_thread
from voicespace.engine.options import Count, Flag, Force, Location, Options, Seed, command, is_path, option
from voicespace.selection import scripts
from voicespace.selection.readability import trusted_units
from voicespace.selection.scripts import (
    UNITS,
    Terms,
    balance_script,
    count_units,
    excess_of,
    fullest_script,
    shortest_cover,
)
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import is_audio
from voicestore.inputs.sentences import HISTORY, UsedPrompt, history_cells, read_history, read_sentences
from voicestore.outputs.writer import Writer
from voicestore.store import schema

_RANDOM_SCRIPTS = 30
_COLUMNS = ["prompt", "text", "phones", HISTORY]

Sentences = Location | pd.DataFrame | Sequence[str]


class ScriptOptions(Options):
    """The options of `script`."""

    sentences: Annotated[
        Sentences,
        Flag(
            "A file with one sentence a line, or a table with `text`, and `phones` or `cost` if known.",
            "SENTENCES",
            positional=True,
            path=True,
        ),
    ]
    _: KW_ONLY
    language: str = option("en-us", "A code or a name, such as fr, pt-BR or German.", "L")
    n: Count | None = option(
        None, "How many sentences. Default: the shortest script with every unit.", "N", name="-n"
    )
    length: Count | None = option(None, "At most this many phones, in place of -n.", "PHONES")
    unit: str = option("diphone", "What to cover.", "UNIT", choices=UNITS)
    times: Count = option(1, "How often each unit should occur.", "K")
    balance: bool = option(False, "Also follow the pool's distribution of phones.")
    keep: xr.Dataset | Sentences | None = option(
        None, "An earlier script to extend. Its prompts keep their ids.", "SCRIPT", path=True
    )
    exclude: Sentences | None = option(
        None, "Sentences, words or prompt ids to strike, one a line.", "FILE", path=True
    )
    raw: bool = option(False, "Take any sentence, however hard to read, and require every unit.")
    output: Location | None = option(
        None, "The table for `ingest`, such as prompts.tsv.", "FILE", keyed=False
    )
    encoding: str | None = option(None, "The sentences' encoding, such as cp1251.", "NAME")
    seed: Seed = 0
    force: Force = False

    def check(self) -> None:
        """Raise `InputError` if both -n and --length are given."""
        if self.n and self.length:
            raise InputError("Give the script's size by -n or by --length, not both.")

    def results(self) -> list[str]:
        """Return the name of this command's result."""
        return ["script"]


@command(ScriptOptions)
def script(options: ScriptOptions) -> xr.Dataset:
    """Choose sentences to record: the shortest script that holds every unit, or the most in a given size.

    Returns:
        Each prompt's `text` and `phones`; each unit's `count` in the script and `pool_count`; the script's
        `cost`, and for a full cover the `bound` under which none can go.

    Examples:
        >>> import pandas as pd
        >>> pool = pd.DataFrame({"text": ["tea", "eat", "teat"], "phones": ["t i", "i t", "t i t"]})
        >>> chosen = vs.script(pool)
        >>> chosen.text.item(), chosen.cost.item(), chosen.bound.item()
        ('teat', 3.0, 3.0)
    """
    # --keep is not protected from overwriting, so that a script can be extended in place.
    writer = Writer(None, [p for p in (options.sentences, options.exclude) if is_path(p)], options.force)
    writer.check_table(options.output)
    given = read_sentences(options.sentences, options.encoding)
    earlier, history = _read_earlier(options)
    if given.empty:
        raise InputError(
            f"{options.sentences if is_path(options.sentences) else 'The pool'} has no sentences."
        )
    exclude = [] if options.exclude is None else read_sentences(options.exclude).text.tolist()
    pool = gather(given, earlier, history, exclude, options.language, options.raw)
    with one_blas_thread():
        result = _design_script(pool, earlier.prompt.tolist(), options)
    if options.output is not None:
        table = pd.DataFrame({name: result[name].to_numpy() for name in _COLUMNS})
        if not options.force:
            _protect_recordings(locate(options.output), table)
        writer.write_table(options.output, table)
    return result


def _read_earlier(options: ScriptOptions) -> tuple[pd.DataFrame, dict[str, UsedPrompt]]:
    """Return the rows of the script to keep, each with a prompt id, and that script's history.

    Rows with no id get new ones, and exact repeats are dropped. Without --keep, both are empty. `InputError`
    is raised if two different rows share an id or a text.
    """
    keep = options.keep
    if isinstance(keep, xr.Dataset):
        keep = keep[[name for name in _COLUMNS if name in keep.data_vars]].to_dataframe()
    if isinstance(keep, pd.DataFrame) and keep.index.name == "prompt":
        keep = keep.reset_index()
    rows = read_sentences([] if keep is None else keep)
    named = rows.prompt.to_numpy(copy=True) if "prompt" in rows else np.full(len(rows), "", object)
    history = read_history(rows.get(HISTORY, []), "--keep")
    named[named == ""] = prompt_ids([*named, *history], (named == "").sum())
    rows = rows.assign(prompt=named).drop_duplicates(["prompt", "text"])
    for column in ("prompt", "text"):
        for twice in rows[column][rows[column].duplicated()]:
            raise InputError(f"--keep: two rows have the {column} '{twice}'. Keep one.")
    return rows, history


def _design_script(pool: Pool, earlier_ids: list[str], options: ScriptOptions) -> xr.Dataset:
    """Choose sentences from the pool, give them prompt ids, and return the `script` dataset.

    The dataset also compares the script's coverage with random scripts of the same length.

    Kept prompts come first with their ids, and new prompts follow in random order. No id of an earlier or
    struck prompt is reused. Each unit is needed --times times, or as often as the usable sentences have it.
    Without --raw, only `trusted_units` are needed. `InputError` is raised if no unit is needed.
    """
    units, holds = count_units(pool.phones, UNITS[options.unit])
    _, phones = count_units(pool.phones, 1)
    usable = (pool.fault == "").to_numpy()
    kept = np.isin(np.arange(len(pool.text)), pool.kept)
    need = np.minimum(options.times, holds[usable].sum(axis=0))
    if not options.raw:
        need *= trusted_units(holds[pool.counted], usable[pool.counted], pool.charge[pool.counted])
    if not need.any():
        raise InputError(
            f"No sentence that can be used holds a {options.unit}. Phones need spaces between them."
        )
    proportions = phones[pool.counted].sum(axis=0) / phones[pool.counted].sum()
    chosen, bound = _choose_sentences(
        pool, holds, need, phones if options.balance else None, proportions, options
    )

    # New prompts are shuffled, so that similar sentences are not read in a row.
    new = stream(options.seed, "order").permutation(np.flatnonzero(chosen & ~kept))
    rows = np.concatenate([pool.kept, new]).astype(int)
    count = holds[rows].sum(axis=0)
    pool_count = holds[pool.counted].sum(axis=0)
    length = pool.length[rows].sum()

    def appraise(rows: Integers) -> tuple[int, float, float]:
        """Return these sentences' distinct units, share of running units covered, and phone imbalance.

        The first value is a count. The imbalance is the total variation distance from the pool's phone
        proportions.
        """
        held = holds[rows].sum(axis=0) > 0
        own = phones[rows].sum(axis=0)
        return (
            held.sum(),
            pool_count[held].sum() / pool_count.sum(),
            np.abs(own / own.sum() - proportions).sum() / 2,
        )

    rng = stream(options.seed, "random scripts")
    orders = (rng.permutation(np.flatnonzero(usable)) for _ in range(_RANDOM_SCRIPTS))
    random = np.mean(
        [appraise(o[: 1 + pool.length[o].cumsum().searchsorted(length)]) for o in orders], axis=0
    )
    prompts = [*pool.kept.index, *prompt_ids([*earlier_ids, *pool.struck], len(new))]
    texts = [pool.text[row] for row in rows]
    history = dict(zip(prompts, map(UsedPrompt, fingerprints(texts)), strict=True)) | pool.struck
    result = schema.dataset(
        "script",
        prompt=prompts,
        text=texts,
        history=history_cells(history, len(rows)),
        phones=[pool.phones[row] for row in rows],
        kept=kept[rows],
        unit=units,
        count=count,
        pool_count=pool_count,
        need=need,
        length=length,
        cost=pool.cost[rows].sum(),
        bound=bound,
        imbalance=appraise(rows)[2],
        **dict(zip(("random_units", "random_running", "random_imbalance"), random, strict=True)),
    )
    return result.isel(unit=count + pool_count > 0).assign_attrs(
        kind="script",
        options=options.key(seed=options.seed),
        sentences=len(pool.text),
        set_aside={reason: int(count) for reason, count in pool.fault[~usable].value_counts().items()},
        struck=len(earlier_ids) - len(pool.kept),
        output=str(options.output or ""),
    )


def _choose_sentences(
    pool: Pool,
    holds: csr_array,
    need: Integers,
    phones: csr_array | None,
    proportions: Floats,
    options: ScriptOptions,
) -> tuple[Mask, float]:
    """Return a mask of the chosen sentences, and a lower bound on the cost of a full cover.

    With -n or --length, coverage is maximised within that size, and the bound is NaN. Otherwise the cheapest
    script that meets every need is sought.

    Kept sentences are always chosen, and count toward the size. Sentences with a fault never are.
    `InputError` is raised if the size is too small for the kept sentences or for any sentence, or if -n
    exceeds the number of usable sentences.

    Args:
        holds: The count of each unit in each sentence, with shape (sentences, units).
        need: The required count of each unit.
        phones: The count of each phone in each sentence, only if phones are to follow `proportions`.
    """
    rows = np.flatnonzero(pool.fault == "")
    rng = stream(options.seed, "script")
    holds = holds[rows]
    cost = pool.cost[rows]
    length = pool.length[rows]
    chosen = np.isin(rows, pool.kept)
    excess = np.zeros((len(rows), 0), np.float32) if phones is None else excess_of(phones[rows], proportions)
    if room := options.n or options.length:
        size, asked = (np.ones_like(length), "-n") if options.n else (length, "--length")
        if (least := size[chosen].sum() or size.min()) > room:
            what = "the sentences of --keep, which count toward it," if chosen.any() else "any sentence would"
            raise InputError(f"{asked} is {room}, but {what} take {least} or more.")
        if options.n and options.n > len(rows):
            raise InputError(
                f"-n is {room}, but only {len(rows)} of the {len(pool.text)} sentences can be used."
            )
        terms = Terms(size, scripts.UNITS_A_CHARGE * pool.charge[rows], scripts.UNITS_AN_EXCESS * excess)
        chosen = fullest_script(holds, need, terms, cost, room, chosen, rng)
        bound = np.nan
    else:
        cover = shortest_cover(
            holds[~chosen] if chosen.any() else holds, need - holds[chosen].sum(axis=0), cost[~chosen], rng
        )
        bound = cover.bound + cost[chosen].sum()
        chosen[~chosen] = cover.chosen
        chosen = balance_script(chosen, excess, length, cost)
    return np.isin(np.arange(len(pool.text)), rows[chosen]), bound


def _protect_recordings(output: UPath, table: pd.DataFrame) -> None:
    """Raise `InputError` if the table would change the text of a prompt recorded beside `output`.

    A recording is an audio file under the output's folder whose name contains the prompt's id. Only the first
    three changed prompts are looked for. A missing, empty or .txt output is not checked.
    """
    if not (output.is_file() and output.stat().st_size and output.suffix.lower() != ".txt"):
        return
    rows = read_sentences(output)
    before = {prompt: used.text for prompt, used in read_history(rows.get(HISTORY, []), output).items()}
    before |= dict(zip(rows.get("prompt", []), rows.text, strict=False))
    changed = [
        name for name, text in zip(table.prompt, table.text, strict=True) if before.get(name, text) != text
    ]
    for prompt in changed[:3]:
        for recording in filter(is_audio, map(str, output.parent.rglob(f"*{prompt}*"))):
            raise InputError(
                f"{output} gives the text of {recording}, and the new script has another for {prompt}. "
                "Extend it with --keep, give another name, or --force to replace it."
            )
