"""Which prompts each speaker was meant to read, judged by what the others read."""

import numpy as np
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Integers
from voicespace.checking.tuning import FEWEST_READERS

# A campaign has a few scripts. A crowd that reads at random has none, and is given up on after so many tries.
_MOST_FAILURES = 400
_FEWEST_PROMPTS, _MANY_READERS, _BEGUN = 2, 12, 0.25


def missing_takes(speaker: Integers, prompt: Integers) -> tuple[Integers, Integers]:
    """The speaker and prompt of each take that is owed and absent. Both are numbered from 0.

    A script is the prompts that most readers of one prompt have read. A speaker owes all of it who has read a
    quarter of it, or little else. So groups may have different scripts, and some speakers a longer one.
    """
    missing = [np.empty((2, 0), int)]
    if not len(speaker):
        return missing[0][0], missing[0][1]
    read = csr_array((np.ones(len(speaker), bool), (speaker, prompt))).astype(np.int32)
    readers_of, own = read.T.tocsr(), read.sum(axis=1)
    waiting, failures = read.sum(axis=0), 0
    while waiting.max() >= FEWEST_READERS and failures < _MOST_FAILURES:
        readers = readers_of[[waiting.argmax()]].indices
        script = np.flatnonzero((2 * read[readers].sum(axis=0) > len(readers)) & (waiting > 0))
        waiting[script], done = 0, readers_of[script].sum(axis=0)
        # In a crowd, a few who read much have some prompts in common by chance.
        share = np.median(done[readers] / own[readers])
        if len(script) < _FEWEST_PROMPTS or share < (0.05 if len(readers) >= _MANY_READERS else 0.5):
            failures += 1
            continue
        owing = np.flatnonzero((done >= _BEGUN * len(script)) | (2 * done > own))
        rows, columns = np.nonzero(read[owing][:, script].toarray() == 0)
        missing.append(np.array([owing[rows], script[columns]]))
    speakers, prompts = np.hstack(missing)
    return speakers, prompts
