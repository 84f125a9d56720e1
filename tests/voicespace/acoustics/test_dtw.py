import os
import subprocess
import sys

import librosa
import numpy as np
import pytest
import soundfile
from scipy.spatial.distance import cdist

from tests.support import ROOT
from voicespace.acoustics import dtw
from voicespace.acoustics.alignment import warping_path
from voicespace.acoustics.dtw import Takes, dtw_costs, quick_costs, round_takes
from voicespace.acoustics.mfcc import mfcc


def by_librosa(x, y):
    """librosa weighs the first cell 1, so its cost is added once more."""
    cost = cdist(x, y)
    total, path = librosa.sequence.dtw(C=cost, weights_mul=np.array([2.0, 1.0, 1.0]))
    return (total[-1, -1] + cost[0, 0]) / (len(x) + len(y)), path[::-1]


def by_definition(x, y):
    total = np.full((len(x) + 1, len(y) + 1), np.inf)
    total[0, 0] = 0
    for (i, j), cost in np.ndenumerate(cdist(x, y)):
        total[i + 1, j + 1] = min(total[i, j] + 2 * cost, total[i, j + 1] + cost, total[i + 1, j] + cost)
    return total[-1, -1] / (len(x) + len(y))


def takes(count, dims, seed=0, longest=24):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, dims)).astype(np.float32) for n in rng.integers(1, longest, count)]


@pytest.mark.parametrize("dims", [1, 2, 10, 11, 13, 40])
def test_kernel_follows_the_definition(dims):
    a, b = takes(5, dims), takes(19, dims, seed=1)
    expected = [[by_definition(x, y) for y in b] for x in a]
    np.testing.assert_allclose(dtw_costs(Takes.of(a), Takes.of(b)), expected, rtol=1e-4)


def test_kernel_gives_the_same_bits_with_further_coefficients_of_zero():
    few = takes(19, 10)
    padded = [np.pad(take, [(0, 0), (0, 3)]) for take in few]
    np.testing.assert_array_equal(dtw_costs(Takes.of(few)), dtw_costs(Takes.of(padded)))


def awkward_takes():
    """Those on which rounding or cancellation does most harm, among ordinary ones."""
    rng = np.random.default_rng(3)
    said, noise = rng.normal(size=(2, 12, 13))
    return [
        take.astype(np.float32)
        for take in (
            *takes(9, 13, seed=4, longest=14),
            *(said + size * noise for size in (0, 1e-5, 1e-3, 0.02, 0.1)),
            *(np.vstack([said, rng.normal(size=(4, 13))]) for _ in range(2)),
            *(np.vstack([said[k % 4], rng.normal(size=13) / 2]) for k in range(16)),
            *(np.repeat(rng.normal(offset, size=(1, 13)), 17, axis=0) for offset in (0, 0, *[5] * 12)),
            *(rng.normal(offset, size=(9, 13)) for offset in (30, 30, 1e5, 1e5)),
            *(rng.normal(size=(7, 13)) * size for size in (0, 1e-9, 1e-9, 1e5, 1e12)),
            np.repeat(said, 2, axis=0),
            np.eye(13) * 7,
            np.eye(13) * -7,
        )
    ]


def test_kernel_is_accurate_at_any_scale_and_however_near_two_takes_are():
    each = awkward_takes()
    expected = [[by_definition(x, y) for y in each] for x in each]
    np.testing.assert_allclose(dtw_costs(Takes.of(each), Takes.of(each)), expected, rtol=1e-4, atol=0)


def test_kernel_gives_a_pair_the_same_bits_in_any_company_and_on_either_side():
    each, rng = awkward_takes(), np.random.default_rng(5)
    whole = dtw_costs(Takes.of(each))
    for sizes in ((1, 1), (1, 30), (30, 2), (16, 32), (17, 33)):
        rows, columns = (rng.permutation(len(each))[:size] for size in sizes)
        part = dtw_costs(*(Takes.of([each[k] for k in side]) for side in (rows, columns)))
        assert np.array_equal(part, whole[np.ix_(rows, columns)])


def test_kernel_keeps_a_take_that_is_not_finite_to_itself():
    each = takes(3, 13)
    for value in (np.nan, np.inf):
        costs = dtw_costs(Takes.of([*each, np.full((3, 13), value)]))
        assert np.array_equal(costs[:3, :3], dtw_costs(Takes.of(each)))
        assert not np.isfinite(costs[3, :3]).any()


def test_kernel_needs_no_second_pass_for_ordinary_takes():
    both = Takes.of(takes(40, 13, longest=60))
    assert not np.isnan(quick_costs(round_takes(both.frames, both.start, both.count), None)).any()


def test_kernel_gives_an_exactly_symmetric_matrix_with_a_zero_diagonal():
    both = Takes.of(takes(37, 13))
    full = dtw_costs(both, both)
    assert np.array_equal(full, full.T)
    assert np.array_equal(full, dtw_costs(both))
    assert not full.diagonal().any()


def test_kernel_refuses_takes_that_it_would_read_past():
    with pytest.raises(ValueError, match="equally many coefficients"):
        dtw_costs(Takes.of(takes(2, 3)), Takes.of(takes(2, 4)))
    for start, count in ((0, 0), (3, 3), (-1, 2)):
        with pytest.raises(ValueError, match="within their frames"):
            dtw_costs(Takes(np.ones((5, 13), np.float32), np.array([start]), np.array([count])))


def test_agrees_with_librosa_on_real_speech(data):
    files = sorted((data / "crema-d/audio").glob("*_IEO_*"))[:6]
    said = [mfcc(*soundfile.read(file))[:, 1:] for file in files]
    expected = [[by_librosa(x, y)[0] for y in said] for x in said]
    np.testing.assert_allclose(dtw_costs(Takes.of(said)), expected, rtol=1e-4)


def test_path_is_librosas():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(40, 5)), rng.normal(size=(31, 5))
    path = warping_path(x, y)
    assert np.array_equal(np.column_stack([path.rows, path.columns]), by_librosa(x, y)[1])


def test_mapping_takes_the_nearest_of_the_joined_frames():
    path = warping_path(np.array([[0.0], [10.0]]), np.array([[0.4], [0.1], [0.3], [9.0], [10.2]]))
    assert path.nearest().tolist() == [1, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "features"), [("generic", ""), *[("haswell", "+avx2,+fma")] * (dtw.WIDTH > 8)]
)
def test_vector_kernels_pass_on_a_plainer_processor(tmp_path, name, features):
    """`generic` takes the portable path, which is the one that ARM takes."""
    files = [f"tests/voicespace/acoustics/test_{name}.py" for name in ("dtw", "gaussians")]
    processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *files, "-k", "test_kernel"],
        env=os.environ | processor,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert list(tmp_path.rglob("*_all_pairs*.nbc"))
