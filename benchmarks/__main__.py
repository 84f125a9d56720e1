"""python -m benchmarks [NAME[.PART] ...], on an idle machine. Exits with 1 if a target is missed."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from voicespace.engine.cluster import one_blas_thread

# Each module that has a `measure` is a benchmark.
BENCHMARKS = sorted(
    file.stem for file in Path(__file__).parent.glob("*.py") if "\ndef measure(" in file.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}. Default: all.")
    parser.add_argument("--corpora", type=Path, help="Keep the synthetic corpora here, for the next run.")
    options = parser.parse_args()
    if unknown := {name.partition(".")[0] for name in options.names} - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    # These would hold the peers' BLAS to an older processor's code. NumPy has not been loaded yet.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    met = True
    # `cluster` includes `scaling`.
    for name in options.names or [name for name in BENCHMARKS if name != "scaling"]:
        module, _, part = name.partition(".")
        benchmark = importlib.import_module(f"benchmarks.{module}")
        print(f"\n{name}: {benchmark.__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch, one_blas_thread():
            for row in getattr(benchmark, part or "measure")(Path(scratch), options.corpora or Path(scratch)):
                print(row, flush=True)
                met &= row.is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
