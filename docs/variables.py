"""Write the tables of docs/results.md from the schema."""

from pathlib import Path

import numpy as np

from voicestore.store.schema import SCHEMA

PAGE = Path(__file__).with_name("results.md")


def page() -> str:
    lines = [PAGE.read_text("utf-8").partition("-->")[0] + "-->"]
    for kind, variables in SCHEMA.items():
        lines += ["", f"## {kind}", "", "| Variable | Type | Units | Meaning |", "| --- | --- | --- | --- |"]
        for name, variable in variables.items():
            dtype = "text" if variable.dtype is object else np.dtype(variable.dtype).name
            dims = f"({', '.join(variable.dims)})" if variable.dims not in ((), (name,)) else ""
            units = "" if variable.units == "1" else variable.units
            lines.append(f"| `{name}{dims}` | {dtype} | {units} | {variable.long_name} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
