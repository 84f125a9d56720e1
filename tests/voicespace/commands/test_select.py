import zipfile

import numpy as np
import pandas as pd
import pytest
import soundfile
import xarray as xr
from scipy.spatial.distance import cdist

import voicespace as vs
from tests.support import assert_same_bits, euclidean, snapshot
from voicespace.reporting import select as summaries
from voicespace.reporting import select as tables

IDS = [f"{k:03}" for k in range(40)]
MATRIX = pd.DataFrame(euclidean(40), IDS, IDS)
TABLE = pd.DataFrame({"Sex": ["Female"] * 10 + ["Male"] * 30, "Age": np.arange(40) * 7 % 40 + 20}, IDS)


def select(n=8, **options):
    return vs.select(MATRIX, n, speakers=TABLE, random_lists=500, **options)


def test_a_list_from_crema_is_nearer_to_everyone_than_any_of_a_thousand_random_ones(crema):
    distances = vs.open_result(crema, "distances").load()
    chosen = vs.select(distances, 18, random_lists=2000)
    rng, matrices = np.random.default_rng(0), distances.distance.sel(metric=chosen.metric).values
    lists = [np.flatnonzero(chosen.selected), *(rng.permutation(91)[:18] for _ in range(1000))]
    totals = np.array([np.nansum(np.fmin.reduce(matrices[:, :, each], axis=2), axis=1) for each in lists])
    assert (totals / totals.mean(axis=0) @ chosen.metric_weight.values).argmin() == 0
    # Nobody told it the sexes, and yet a speaker's reference nearly always has theirs.
    others = chosen.isel(speaker=~chosen.selected.values)
    assert np.mean(chosen.Sex.sel(speaker=others.overall_reference.values).values == others.Sex.values) > 0.8


def test_every_method_is_scored_under_every_metric(study):
    chosen = vs.open_result(study, "selection/8")
    matrices = vs.open_result(study, "distances").distance.sel(metric=chosen.metric).values
    views = [*(f"on {metric}" for metric in chosen.metric.values), "stacked"]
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


def test_the_call_sheet_marks_a_first_reserve_that_places_must_share():
    sheet = tables.call_sheet(select(38)).frame
    first = sheet.reserves.str[:3]
    assert sheet["first reserve is shared"].tolist() == [f"by {sum(first == each)} places" for each in first]
    assert set(sheet["places of each reserve"]) == {"38, 38"}
    assert "first reserve is shared" not in tables.call_sheet(select(2)).frame


def test_a_reserve_shares_the_matched_groups_while_such_a_speaker_is_left():
    # Of 6 places, women may have 1 or 2, so the constraints alone allow reserves of the other sex.
    chosen = select(6, match="Sex", reserves=30)
    sex = chosen.Sex.to_series()
    differing = 0
    for speaker in chosen.speaker.values[chosen.selected.values]:
        reserves = list(filter(None, chosen.reserve.sel(speaker=speaker).values))
        is_same = (sex[reserves] == sex[speaker]).tolist()
        assert is_same == sorted(is_same, reverse=True)
        assert sum(is_same) == (sex[~chosen.selected.values] == sex[speaker]).sum()
        differing += is_same.count(False)
    assert differing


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
    assert "No selection of 2 reaches a FOM of 100" in caplog.text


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


@pytest.mark.slow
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


@pytest.mark.slow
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
        (np.nan_to_num(np.where(np.eye(3), 0, np.inf)), {}, r"largest distance is 1.8e\+308"),
        (np.broadcast_to(np.int8(1), (30_000, 30_000)), {}, "30000 speakers, over the limit"),
        (pd.DataFrame(1 - np.eye(2), ["S01", "s01"], ["S01", "s01"]), {}, "are the same id"),
        (MATRIX, {"budget": 10}, "--budget needs --cost"),
        (MATRIX, {"max_changes": 1}, "--max-changes needs --keep"),
        (MATRIX, {"goal": "mirror", "method": "focal"}, "does not serve --goal mirror"),
        (MATRIX, {"name": "../x"}, "A name has up to 60"),
        (MATRIX, {"keep": "wave-9"}, "no stored selection, file or speaker"),
        (MATRIX, {"speakers": TABLE, "population": "Sex"}, "COLUMN=VALUE"),
        (MATRIX, {"speakers": TABLE, "population": "Age=90.."}, "no speaker has Age=90.."),
        (MATRIX, {"speakers": TABLE, "cost": "Age", "budget": 19}, "a budget of 19"),
        (
            MATRIX,
            {"speakers": TABLE, "cost": "Age", "budget": 19, "n": None},
            "No selection can meet this: a budget",
        ),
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


def save(folder, name, matrix, ids=IDS):
    np.save(folder / f"{name}.npy", matrix)
    (folder / f"{name}.txt").write_text("\n".join(ids))
    return folder / f"{name}.npy"


def test_half_precision_embeddings_give_the_distances_of_their_values(tmp_path):
    vectors = (100 * np.random.default_rng(0).normal(size=(40, 64))).astype(np.float16)
    vs.select(tmp_path / "w", 5, embeddings=save(tmp_path, "half", vectors), random_lists=10)
    expected = cdist(*[vectors.astype(float)] * 2, "cosine")
    np.testing.assert_allclose(vs.open_result(tmp_path / "w", "distances").distance[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    "matrix", [MATRIX.values * 1e-50, MATRIX.values * 1e50, (1e9 + MATRIX.values) * (1 - np.eye(40))]
)
def test_a_stored_matrix_keeps_what_single_precision_cannot_hold(tmp_path, matrix):
    vs.select(tmp_path / "w", 2, matrices=save(tmp_path, "mine", matrix), random_lists=10)
    assert np.array_equal(vs.open_result(tmp_path / "w", "distances").distance[0], matrix)
    later = vs.select(tmp_path / "w", 3, random_lists=100)
    assert later.objective == pytest.approx(matrix[:, later.selected].min(axis=1).sum(), rel=1e-12)


def test_without_audio_a_matrix_that_lacks_speakers_is_an_error_whatever_its_name(tmp_path):
    whole = save(tmp_path, "m", MATRIX.values)
    for name in "az":
        with pytest.raises(vs.InputError, match=f"{name} has nothing for 039"):
            vs.select(
                tmp_path / "w", 2, matrices=[whole, save(tmp_path, name, MATRIX.values[:39, :39], IDS[:39])]
            )


@pytest.mark.parametrize(
    "options",
    [{"match": "Height"}, {"method": "divisive", "quotas": {"Sex": {"Female": 5}}}, {"output": "x.pdf"}],
)
def test_a_selection_that_fails_stores_nothing(tmp_path, options):
    brought = {"matrices": save(tmp_path, "new", MATRIX.values), "speakers": TABLE, "random_lists": 10}
    with pytest.raises(vs.InputError):
        vs.select(tmp_path / "w", 5, **brought, **options)
    assert not (tmp_path / "w").exists()
    vs.select(tmp_path / "w", 5, matrices={"old": MATRIX}, random_lists=10)
    before = snapshot(tmp_path / "w")
    with pytest.raises(vs.InputError):
        vs.select(tmp_path / "w", 5, **brought, **options)
    assert snapshot(tmp_path / "w") == before


def test_the_same_request_with_the_same_files_computes_nothing(tmp_path, monkeypatch):
    TABLE.rename_axis("speaker").to_csv(tmp_path / "people.csv")
    options = {"matrices": save(tmp_path, "m", MATRIX.values), "speakers": tmp_path / "people.csv"}
    first = vs.select(tmp_path / "w", 5, random_lists=10, **options)
    monkeypatch.setattr("voicespace.commands.select.search.Search.selection", None)
    assert vs.select(tmp_path / "w", 5, random_lists=10, **options).identical(first)


def test_an_oversized_file_is_refused_by_its_header(tmp_path):
    with open(save(tmp_path, "huge", np.zeros(1)), "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**5)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "matrix.npy")
    (tmp_path / "huge.csv").write_text(",".join(["speaker", *map(str, range(10**5))]) + "\n")
    for kind in ("npy", "npz", "csv"):
        with pytest.raises(vs.InputError, match="100000 speakers, over the limit"):
            vs.select(tmp_path / "w", 2, matrices=tmp_path / f"huge.{kind}")
    with pytest.raises(vs.InputError, match="cut short"):
        vs.select(tmp_path / "w", 2, embeddings=tmp_path / "huge.npy")


def test_an_output_never_replaces_an_input_or_a_table_that_somebody_added_to(tmp_path):
    MATRIX.to_csv(matrix := tmp_path / "m.csv")
    TABLE.to_csv(people := tmp_path / "people.csv")
    options = {"matrices": matrix, "speakers": people, "random_lists": 10}
    for file in (matrix, people):
        with pytest.raises(vs.InputError, match="is an input"):
            vs.select(tmp_path / "w", 2, output=file, force=True, **options)
    for n in (2, 3):
        vs.select(None, n, output=tmp_path / "out.csv", **options)
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.selected.sum() == 3
    table.assign(phoned="yes").to_csv(tmp_path / "out.csv", index=False)
    with pytest.raises(vs.InputError, match="--force"):
        vs.select(None, 4, output=tmp_path / "out.csv", **options)


def test_an_id_is_found_in_any_spelling():
    ids = ["Zoë", "1001", "S01"]
    matrix = pd.DataFrame(euclidean(3), ids, ["zoe\u0308", "1001.0", "s01 "])
    table = pd.DataFrame({"fee": [1, 2, 4]}, ["ZOË", 1001.0, "s01"])
    chosen = vs.select(matrix, 2, include=["Zoe\u0308", 1001.0], speakers=table, cost="fee", random_lists=10)
    assert (chosen.speaker.values.tolist(), chosen.total_cost) == (ids, 3)
    vectors = pd.DataFrame([[1, 0], [0, 1], [1, 1]], ["S01", "s01", "S02"])
    assert vs.select(None, 1, embeddings=vectors, random_lists=10).speaker.values.tolist() == ["S01", "S02"]


def distances_with(weights, **more):
    matrices = [euclidean(40, seed) for seed in range(len(weights))]
    return xr.Dataset(
        {
            "distance": (("metric", "speaker", "other"), matrices),
            "metric_weight": ("metric", weights),
            **more,
        },
        {"metric": list("abc")[: len(weights)], "speaker": IDS, "other": IDS},
    )


def test_a_metric_counts_by_its_weight_unless_it_is_named():
    distances = distances_with([0.8, 0.008, 0])
    chosen = vs.select(distances, 4, random_lists=2000)
    assert chosen.metric.values.tolist() == ["a", "b"]
    assert chosen.selected.equals(vs.select(distances, 4, metrics="a", random_lists=2000).selected)
    assert np.mean(chosen.overall_reference == chosen.reference.sel(metric="a")) > 0.95
    relative = chosen.quality / chosen.random_quality.mean("draw")
    assert chosen.objective == pytest.approx(relative.values @ [1, 0.01])
    assert (
        "Weights of the metrics: a 99%, b 1%. Not used, as too unreliable or incomplete: c."
        in summaries.select(chosen).answer
    )
    assert vs.select(distances, 4, metrics=["a", "c"], random_lists=10).metric_weight.values.tolist() == [
        1,
        1,
    ]


def test_a_metric_that_knows_few_speakers_does_not_make_the_others_look_short_of_data():
    usable = np.array([np.where(np.arange(40) == 9, 10, 100), np.where(np.arange(40) < 4, 100, 0)])
    chosen = vs.select(
        distances_with([1, 0.1], usable_frames=(("metric", "speaker"), usable)), 4, random_lists=10
    )
    assert np.flatnonzero(chosen.little_data).tolist() == [9]


def test_a_speaker_who_is_not_speech_is_neither_chosen_nor_represented_unless_included():
    central = int(MATRIX.values.sum(axis=0).argmin())
    distances = distances_with([1], not_speech=("speaker", np.arange(40) == central))
    chosen = vs.select(distances, 1, random_lists=10)
    others = np.delete(np.delete(MATRIX.values, central, 0), central, 1)
    assert chosen.objective == pytest.approx(others.sum(axis=0).min())
    assert IDS[central] in summaries.select(chosen).attention[0]
    with pytest.raises(vs.InputError, match="not speech"):
        vs.select(distances, 40)
    assert vs.select(distances, 2, include=[IDS[central]], random_lists=10).selected[central]


def test_those_not_chosen_are_covered_as_their_distances_say():
    chosen = vs.select(MATRIX, 1, random_lists=10).squeeze("metric")
    usual = MATRIX.values.sum() / (40 * 39)
    assert chosen.unchosen_coverage == pytest.approx(100 * (1 - MATRIX.sum().min() / 39 / usual))
    assert chosen.random_unchosen_coverage == pytest.approx(0, abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["cover", "mirror"])
def test_the_stated_worth_of_a_list_is_what_it_has_on_other_speech(goal):
    """Two noisy views of the same voices: the list is chosen on one, and judged on the other."""
    rng = np.random.default_rng(0)
    voices, stated, naive, real = rng.normal(size=(40, 8)), [], [], []
    for _ in range(3):
        views = [voices + 1.5 * rng.normal(size=voices.shape) for _ in range(2)]
        first, second = (cdist(view, view) for view in views)
        pairs = np.triu_indices(40, 1)
        distances = distances_with(
            [1], reliability=("metric", [np.corrcoef(first[pairs], second[pairs])[0, 1]])
        )
        distances["distance"].values[0] = first
        chosen = vs.select(distances, 8, goal=goal, random_lists=200)
        stated.append(chosen.random_equivalent)
        naive.append(vs.select(first, 8, goal=goal, random_lists=200).random_equivalent)
        others = chosen.speaker.values[chosen.selected.values].astype(int)
        real.append(vs.select(second, 8, goal=goal, include=others, random_lists=10).objective)
        real[-1] = min(n for n in range(1, 41) if _random_mean(goal, second, n, rng) <= real[-1])
    assert abs(np.mean(stated) - np.mean(real)) < (np.mean(naive) - np.mean(real)) / 2


def _random_mean(goal, matrix, n, rng):
    if goal == "mirror":
        return matrix.sum() / (40 * 39) * (1 / n - 1 / 40)
    return np.mean([matrix[:, rng.permutation(40)[:n]].min(axis=1).sum() for _ in range(50)])
