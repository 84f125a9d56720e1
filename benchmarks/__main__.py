"""python -m benchmarks [NAME ...], on a machine that is doing nothing else. Exits with 1 if a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import arctic, conversion, crema, kernels, selection, study
from voicespace.cluster import one_blas_thread

BENCHMARKS = {
    module.__name__.partition(".")[2]: module
    for module in (kernels, crema, selection, study, arctic, conversion)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}. Default: all.")
    parser.add_argument("--corpora", type=Path, help="Keep the synthetic corpora here, for the next run.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    met = True
    for name in options.names or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch, one_blas_thread():
            for row in BENCHMARKS[name].measure(Path(scratch), options.corpora or Path(scratch)):
                print(row, flush=True)
                met &= row.is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
