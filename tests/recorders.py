"""Audio files as recorders write them, faults included."""

import av


class Pipe:
    """A file in which a recorder cannot go back to fill in the lengths."""

    def __init__(self, file):
        self.write = file.write


def record(path, samples, container, codec, *, piped=False, rate=16000, lost=(0, 0), **options):
    """The packets between the two times of `lost` are left out, and the later ones keep their times."""
    with open(path, "wb") as file, av.open(Pipe(file) if piped else file, "w", container, options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono", bit_rate=48000)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        packets = [*stream.encode(frame), *stream.encode(None)]
        output.mux([p for p in packets if not (p.pts and lost[0] <= p.pts * p.time_base < lost[1])])
    return path
