"""Independent measures, planted faults and the place of the real speech, for tests and benchmarks."""

import os
from pathlib import Path

DATA = Path(os.environ.get("VOICESPACE_TEST_DATA", Path(__file__).parents[3] / "shared/data")).resolve()
