import numpy as np
import pytest
from scipy.spatial.distance import cdist

from voicespace.metrics.cosine import cosine_distances


@pytest.mark.parametrize(("kind", "scale"), [("f2", 100), ("f4", 1e30), ("f8", 1e300), ("f8", 1e-300)])
def test_embeddings_of_any_size_and_precision_have_scipys_distances(kind, scale):
    vectors = np.random.default_rng(0).normal(size=(6, 192))
    found = cosine_distances((scale * vectors).astype(kind), np.arange(6))
    np.testing.assert_allclose(found, cdist(vectors, vectors, "cosine"), atol=1e-3)
