import numpy as np
import pandas as pd
import pytest
import soundfile
import xarray as xr
from scipy.spatial.distance import cdist

import voicespace as vs
from tests.support import assert_same_bits, euclidean

IDS = [f"{k:03}" for k in range(40)]
MATRIX = pd.DataFrame(euclidean(40), IDS, IDS)
TABLE = pd.DataFrame({"Sex": ["Female"] * 10 + ["Male"] * 30, "Age": np.arange(40) * 7 % 40 + 20}, IDS)


def select(n=8, **options):
    return vs.select(MATRIX, n, speakers=TABLE, random_lists=500, **options)


def test_the_list_of_18_beats_chance_under_all_four_metrics(crema):
    chosen = vs.select(vs.open_result(crema, "distances"), 18)
    assert chosen.sizes["metric"] == 4
    assert (chosen.fom >= 99.5).all()
    assert chosen.selected.groupby("Sex").sum().values.sum() == 18


def test_every_method_is_scored_under_every_metric(study):
    chosen, matrices = (
        vs.open_result(study, "selection/8"),
        vs.open_result(study, "distances").distance.values,
    )
    views = ["on dtw", "on gmm", "on cv", "on hmm", "stacked"]
    expected = [f"{method} {view}" for method in ("kmedians", "agglomerative", "divisive") for view in views]
    assert chosen.candidate.values.tolist() == ["optimal", *expected, "focal", "hmm-pools"]
    qualities = [matrices[:, :, row].min(axis=2).sum(axis=1) for row in chosen.candidate_selected.values]
    np.testing.assert_allclose(chosen.candidate_quality, qualities, rtol=1e-6)
    members = chosen.speaker.values[chosen.selected.values]
    assert np.array_equal(chosen.reference, members[matrices[:, :, chosen.selected.values].argmin(axis=2)])
    assert (chosen.cluster_size.sum("speaker") == 36).all()
    assert np.array_equal(chosen.isolated, (chosen.cluster_size == 1).sum("speaker"))


def test_a_workspace_and_its_dataset_give_the_same_selection(study):
    in_memory = vs.select(vs.open_result(study, "distances"), 8, random_lists=2000)
    assert_same_bits(in_memory, vs.open_result(study, "selection"))


def test_matching_keeps_proportions_in_several_columns_and_bands():
    chosen = select(match={"Sex": None, "Age": [30, 40, 50]})
    table = TABLE[chosen.selected.values]
    assert table.Sex.value_counts().to_dict() == {"Male": 6, "Female": 2}
    assert np.bincount(table.Age // 10).tolist() == [0, 0, 2, 2, 2, 2]
    assert chosen.group_value.values.tolist() == ["Female", "Male", "20..29", "30..39", "40..49", "50..59"]
    assert chosen.group_selected.values.tolist() == [2, 6, 2, 2, 2, 2]
    assert chosen.group_coverage[0, 0] == pytest.approx(chosen.speaker_coverage[0, :10].mean())


def test_quotas_include_and_exclude():
    best = select().selected.values
    barred, needed = np.array(IDS)[best], np.array(IDS)[~best & (TABLE.Age < 50)][-1]
    chosen = select(quotas={"sex": {"female": (5, 6)}, "Age": {"50..": 0}}, include=[needed], exclude=barred)
    table = TABLE[chosen.selected.values]
    assert 5 <= (table.Sex == "Female").sum() <= 6
    assert table.Age.max() < 50
    assert needed in table.index
    assert set(chosen.overall_reference.sel(speaker=barred).values) <= set(table.index) - set(barred)


def test_a_heavy_speaker_is_chosen():
    left_out = int(np.argmin(select().selected.values))
    assert select(weight=1 + 1000 * (np.arange(40) == left_out)).selected[left_out]


def test_only_the_rules_in_conflict_are_named():
    with pytest.raises(
        vs.InputError, match=r"together: matching Sex; 4 to 5 with Sex Female \(the pool has 10\)\.$"
    ):
        select(match=["Sex", "Age"], quotas={"Sex": {"Female": (4, 5)}}, include=["039"])


def test_several_sizes_give_a_rising_curve_above_the_random_band():
    curve = select([4, 8, 16, 40]).squeeze("metric")
    assert np.all(np.diff(curve.coverage) > 0)
    assert curve.coverage[-1] == 100
    assert np.all(curve.coverage[:3] > curve.random_coverage[:3].max("percentile"))
    assert curve.selected.sel(n=8).values.tolist() == select().selected.values.tolist()


def test_when_no_list_reaches_the_floor_it_says_so(caplog):
    apart = {"a": euclidean(12, seed=1), "b": euclidean(12, seed=2)}
    assert vs.select(apart, 2, min_fom=100).selected.sum() == 2
    assert "No list of 2 reaches a FOM of 100" in caplog.text


def write_embeddings(kind, folder, ids, vectors):
    if kind == "csv":
        pd.DataFrame(vectors, ids).to_csv(folder / "ecapa.csv")
    elif kind == "npz":
        np.savez(folder / "ecapa.npz", ids=ids, vectors=vectors)
    elif kind == "by id.npz":
        np.savez(folder / "ecapa.npz", **dict(zip(ids, vectors, strict=True)))
    else:
        np.save(folder / "ecapa.npy", vectors)
        (folder / "ecapa.txt").write_text("\n".join(ids))
    return folder / f"ecapa.{kind[-3:]}"


@pytest.mark.parametrize("kind", ["csv", "npz", "by id.npz", "npy"])
def test_embeddings_need_no_audio(tmp_path, kind):
    vectors = np.random.default_rng(0).normal(size=(40, 6))
    file = write_embeddings(kind, tmp_path, IDS[::-1], vectors[::-1])
    chosen = vs.select(tmp_path / "w", 5, embeddings=file, random_lists=100)
    assert (chosen.metric.item(), chosen.speaker.values.tolist()) == ("ecapa", IDS)
    stored = vs.open_result(tmp_path / "w", "distances").distance[0]
    np.testing.assert_allclose(stored, cdist(vectors, vectors, "cosine"), atol=1e-6)


def test_a_ready_matrix_is_matched_by_id(workspace, tmp_path):
    cv = vs.open_result(workspace, "distances").distance.sel(metric="cv").to_pandas()
    cv.iloc[::-1].sample(frac=1, axis=1, random_state=0).to_csv(tmp_path / "mine.csv")
    chosen = vs.select(workspace, 5, matrices=tmp_path / "mine.csv", metrics=["cv", "mine"], random_lists=100)
    assert chosen.quality[0] == pytest.approx(chosen.quality[1].item())
    cv.iloc[1:, 1:].to_csv(tmp_path / "short.csv")
    with pytest.raises(vs.InputError, match="short has nothing for s0001"):
        vs.select(workspace, 5, matrices=tmp_path / "short.csv")


def test_a_data_array_keeps_its_ids_and_attributes():
    array = xr.DataArray(MATRIX.values, {"speaker": IDS, "other": IDS}).assign_coords(
        Sex=("speaker", TABLE.Sex)
    )
    assert vs.select(array, 8, match="Sex", random_lists=100).selected.groupby(
        "Sex"
    ).sum().values.tolist() == [2, 6]


def test_flagged_and_isolated_speakers_are_worth_a_listen(small, tmp_path):
    file = small / "s0002/p001.wav"
    soundfile.write(file, np.clip(20 * soundfile.read(file)[0], -1, 1), 8000)
    vs.ingest(small, tmp_path / "w")
    vs.distances(tmp_path / "w")
    chosen = vs.select(tmp_path / "w", 3, include=["s0001", "s0002", "s0003"], random_lists=10)
    assert chosen.overall_reference.values[3] == "s0002"
    alone = "stands only for themselves"
    assert chosen.worth_a_listen.values.tolist() == [alone, "flagged: 1 clipping", alone, ""]


def test_the_exported_table_keeps_a_formula_as_text(tmp_path):
    ids = ["=1+1", "007", "NA"]
    matrix = pd.DataFrame([[0, 1, 1], [1, 0, 2], [1, 2, 0]], ids, ids)
    vs.select(matrix, 1, output=tmp_path / "chosen.csv", random_lists=10, reserves=1)
    assert (tmp_path / "chosen.csv").read_text().splitlines() == [
        "speaker,selected,reference,worth_a_listen,reserve_1",
        "'=1+1,True,'=1+1,,007",
        "007,False,'=1+1,,",
        "NA,False,'=1+1,,",
    ]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones((3, 4)), {}, r"must be square, and this has shape \(3, 4\)"),
        (np.array([[0, np.nan], [1, 0]]), {}, "the distance from 0 to 1 is NaN"),
        (-euclidean(3), {}, "finite number, 0 or more"),
        (np.eye(3), {}, "holds similarities"),
        (MATRIX, {"n": 41}, "-n is 41, and the pool has 40 speakers"),
        (MATRIX, {"n": 0}, "-n is 0"),
        (MATRIX, {"include": ["7"]}, "--include: 7 is unknown"),
        (MATRIX, {"include": ["007"], "exclude": ["007"]}, "including 007; excluding 007"),
        (MATRIX, {"match": "Sex"}, "needs a speaker table"),
        (MATRIX, {"speakers": TABLE, "match": "Sx"}, "Did you mean Sex"),
        (MATRIX, {"speakers": TABLE, "weight": "Sex"}, "no usable weight"),
        (MATRIX, {"method": "hmm-pools"}, "needs the hmm metric"),
        (None, {"embeddings": {"a": [0, 0], "b": [1, 2]}}, "the embedding of a is zero"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(vs.InputError, match=message):
        vs.select(source, **{"n": 1} | options)
