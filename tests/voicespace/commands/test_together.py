import shutil

import numpy as np
import pandas as pd
import soundfile

import voicespace as vs
from voicespace.data.copies import Ties, find_ties
from voicespace.identity.leaks import MOST_TIED, group_by_copies, mostly_copies
from voicestore.store.workspace import Workspace


def held(*recordings):
    """Each argument is one id's recordings."""
    return np.repeat(np.arange(len(recordings)), list(map(len, recordings))), np.concatenate(recordings)


def test_ids_are_one_person_only_if_they_share_most_of_their_recordings():
    takes = held([0, 1, 2, 3, 4], [0, 1, 10], [2, 20], [4], [30, 30, 30])
    assert sorted(mostly_copies(*takes).T.tolist()) == [[1, 0], [3, 0]]


def test_an_id_that_holds_only_a_junk_file_does_not_join_the_others_who_have_it():
    takes = held([9, 1, 2], [9], [9, 3, 4], [9, 5, 6], [9, 7, 8])
    assert mostly_copies(*takes).T.tolist() == [[1, 0]]
    assert group_by_copies(np.arange(5), *takes).tolist() == [0, 1, 2, 3, 4]


def test_a_chain_of_copies_makes_small_groups_and_the_closest_ties_hold():
    chain = [[k, k + 1, 100 + k] for k in range(20)]
    chain[3].append(50)
    chain[4].append(50)
    group = group_by_copies(np.arange(20), *held(*chain))
    assert np.bincount(group).max() == MOST_TIED
    assert group[3] == group[4]


def test_a_recording_stays_in_its_originals_panel_or_else_its_first_copys():
    found = Ties(None, [], [], original=np.array([2, 2, 2, 3, 3, 3, 6]))
    assert np.flatnonzero(found.repeated(np.array([0, 1, 1, -1, 1, 0, 0]))).tolist() == [0, 5]


def test_copies_and_the_table_tie_ids_with_no_audit_and_silence_ties_none(small, tmp_path):
    shutil.copy(small / "s0001/p001.wav", small / "s0002/extra.wav")
    shutil.copytree(small / "s0003", small / "again")
    for speaker in ("s0001", "s0003", "quiet"):
        (small / speaker).mkdir(exist_ok=True)
        soundfile.write(small / speaker / "beep.wav", 0.3 * np.sin(np.arange(32000) / 3), 16000)
    table = pd.DataFrame({"speaker": ["s0001", "s0002", "s0003", "s0004"], "same_person": ["", "", "x", "x"]})
    table.to_csv(tmp_path / "speakers.csv", index=False)
    features = vs.ingest(small, tmp_path / "work", speakers=tmp_path / "speakers.csv")
    found = find_ties(Workspace.open(tmp_path / "work"))
    assert found.people == [["again", "s0003", "s0004"]]
    assert found.groups == [["again", "s0003", "s0004"], ["s0001", "s0002"]]

    # Were each id a panel, each recording would be in just one.
    kept = ~found.repeated(pd.factorize(features.utterance_speaker.values)[0])
    assert sorted(features.fingerprint.values[kept]) == sorted(set(features.fingerprint.values))
