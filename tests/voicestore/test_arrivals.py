import pandas as pd

from voicestore.store.subjects import _assign_people


def test_an_id_keeps_its_person_when_takes_arrive_and_someone_else_has_left():
    departed = pd.DataFrame({"speaker": ["bob"], "person": [1]})
    retake = pd.DataFrame({"speaker": ["ann", "ann"], "person": [0, -1]})
    assert _assign_people(retake, departed).to_dict() == {"ann": 0}
    more = pd.DataFrame({"speaker": ["ann", "bob", "cyd"], "person": [0, -1, -1]})
    assert _assign_people(more, departed).to_dict() == {"ann": 0, "bob": 1, "cyd": 2}
