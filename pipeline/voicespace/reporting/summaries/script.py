"""What `script` says."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table
from voicestore.errors import some

# About the rate of CMU ARCTIC's readers, with the silence around each sentence.
_PHONES_A_MINUTE = 650
_EXAMPLES = 5


def script(result: xr.Dataset) -> Summary:
    options, units = result.attrs["options"], result[["count", "pool_count", "need"]].to_dataframe()
    unit, length, held = f"{options['unit']}s", int(result.length), units["count"] > 0
    running = units.pool_count[held].sum() / units.pool_count.sum()
    missing = units[~held].sort_values("pool_count", ascending=False, kind="stable")
    prompts = Table("prompts", "", result[["text"]].to_dataframe().reset_index())
    kept = f" {int(result.kept.sum()):,} are kept, and {result.attrs['struck']:,} were struck."
    answer: list[str | Table] = [
        f"A script of {len(prompts.frame):,} sentences and {length:,} phones: about "
        f"{length / _PHONES_A_MINUTE:.1f} minutes of reading.{kept if result.kept.any() else ''}",
        f"It holds {held.sum():,} of the pool's {len(units):,} {unit}, which make up {running:.2%} of its "
        f"text. Random scripts as long hold {float(result.random_units):,.0f}, and "
        f"{float(result.random_running):.2%}.",
        f"Its phones differ from the pool's by {float(result.imbalance):.1%}, and a random script's by "
        f"{float(result.random_imbalance):.1%}.",
    ]
    if options["times"] > 1:
        answer.append(
            f"{(units['count'] >= options['times']).sum():,} occur {options['times']} times or more."
        )
    if np.isfinite(bound := float(result.bound)):
        gap = float(result.cost) / bound - 1
        answer.append(
            f"No script that meets the same needs can be more than {gap / (1 + gap):.2%} cheaper."
            if gap > 1e-9
            else "No script that meets the same needs is cheaper."
        )
    if len(missing):
        why = "" if missing.need.any() else " They are too rare to trust, or only in sentences set aside."
        answer.append(f"Missing, commonest first: {some(f'/{name}/' for name in missing.index)}.{why}")
    if reasons := result.attrs["set_aside"]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        answer.append(
            f"Set aside {sum(reasons.values()):,} of {result.attrs['sentences']:,} sentences: {counts}."
        )
    answer.append(Table("prompts", "The first prompts", prompts.frame.head(_EXAMPLES)))
    output = result.attrs["output"]
    return Summary(
        answer,
        next_step=f"read {output}, and strike what you would not give to a speaker with --keep and --exclude"
        if output
        else "add --output prompts.tsv to write the script",
        details=[
            prompts,
            Table("missing", f"Missing {unit}", pd.DataFrame(missing.pool_count).reset_index()),
        ],
        data={
            "prompts": result[["text", "phones"]].to_dataframe().reset_index().to_dict("records"),
            **{str(name): each.item() for name, each in result.data_vars.items() if not each.dims},
            "units": held.sum(),
            "running": running,
            "missing": missing.index.tolist(),
            "set_aside": reasons,
        },
    )
