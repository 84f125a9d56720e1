"""python -m benchmarks.stages CORPUS WORKSPACE WORKERS METRIC...: each stage's seconds on a running cluster."""

import json
import sys
from functools import partial

import voicespace as vs
from benchmarks.measuring import seconds
from voicespace import cluster

if __name__ == "__main__":
    corpus, workspace, workers, *metrics = sys.argv[1:]
    with vs.connect(vs.Cluster(workers=int(workers))):
        # Start the workers and let them import the stages, which takes as long for any corpus.
        cluster.run("", [partial(getattr, vs, "distances")] * 2 * int(workers))
        times = {"ingest": seconds(partial(vs.ingest, corpus, workspace))}
        times |= {name: seconds(partial(vs.distances, workspace, metrics=name)) for name in metrics}
    print(json.dumps(times))
