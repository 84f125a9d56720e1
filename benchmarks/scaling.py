"""A study on up to 256 cores, simulated from the measured times of its tasks and of its client.

    python -m benchmarks.scaling                    # 1000 real speakers
    python -m benchmarks.scaling --against OLD      # real runs on two cores, beside the checkout OLD
    python -m benchmarks.scaling --synthetic 6000 12000    # extrapolated to 100,000 speakers

`benchmarks/tracing.py` records a run, and `simulate` replays the record.
"""
