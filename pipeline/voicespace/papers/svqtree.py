"""svqTree: split both speakers' frames in two, pair the halves, and recur (algorithm 1)."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel

SMALLEST_SPLIT = 3


class SvqTree(NamedTuple):
    """A binary tree that partitions the source's and the target's frames into paired classes.

    Node 0 is the root. A node's children are `child` and `child + 1`, and a leaf's `child` is -1.
    `centroid[0]` is the source's and `centroid[1]` the target's. The target frames of a node are
    `target[target_order[first:last]]`, with (first, last) its `target_span`.
    """

    child: Integers
    depth: Integers
    centroid: Floats
    target: Floats
    target_order: Integers
    target_span: Integers

    @property
    def leaf_depths(self) -> Integers:
        """The depth of each leaf."""
        return self.depth[self.child < 0]

    def leaves_of(self, frames: Floats, side: int = 0) -> Integers:
        """Return the leaf that each frame reaches by following the nearer centroid at every node.

        `side` is 0 for source frames and 1 for target frames.
        """
        return _descend(np.ascontiguousarray(frames, np.float64), self.child, self.centroid[side])

    def to_centroids(self, frames: Floats) -> Floats:
        """Map each source frame to the target centroid of its leaf (svqTreeC, equation 1)."""
        return np.asarray(self.centroid[1, self.leaves_of(frames)])

    def to_targets(self, frames: Floats) -> Integers:
        """Return the index of the nearest target frame in each source frame's leaf (svqTreeT, eq. 2).

        The frame is first shifted by the difference between the leaf's two centroids.
        """
        leaves = self.leaves_of(frames)
        moved = frames - self.centroid[0, leaves] + self.centroid[1, leaves]
        return _nearest_within(moved, self.target, self.target_order, self.target_span[leaves])

    def kept(self, source: Floats, target: Floats, levels: int) -> Floats:
        """Return the fraction of these frame pairs that fall in the same node, at depths 1 to `levels`."""
        parent = np.zeros_like(self.child)
        inner = np.flatnonzero(self.child >= 0)
        parent[self.child[inner]] = parent[self.child[inner] + 1] = inner
        nodes = np.stack([self.leaves_of(source, 0), self.leaves_of(target, 1)])
        shares = np.empty(levels)
        for level in range(max(levels, self.depth.max()), 0, -1):
            nodes = np.where(self.depth[nodes] > level, parent[nodes], nodes)
            shares[min(level, levels) - 1] = np.mean(nodes[0] == nodes[1])
        return shares


def grow(source: Floats, target: Floats) -> SvqTree:
    """Build an svqTree from source and target frames, of shapes (n, coefficients) and (m, coefficients).

    Each side of a node is split by 2-means, and the halves are paired by their centroids. A node is a leaf if
    either side has fewer than `SMALLEST_SPLIT` frames, or cannot be split.
    """
    source = np.ascontiguousarray(source, np.float64)
    target = np.ascontiguousarray(target, np.float64)
    most = 2 * min(len(source), len(target))
    child = np.full(most, -1)
    depth = np.zeros(most, np.int64)
    centroid = np.empty((2, most, source.shape[1]))
    span = np.empty((2, most, 2), np.int64)
    centroid[:, 0] = source.mean(axis=0), target.mean(axis=0)
    span[:, 0] = (0, len(source)), (0, len(target))
    orders = np.arange(len(source)), np.arange(len(target))
    nodes = _grow((source, target), orders, child, depth, centroid, span)
    return SvqTree(
        child[:nodes], depth[:nodes], centroid[:, :nodes].copy(), target, orders[1], span[1, :nodes]
    )


@kernel
def _grow(
    frames: tuple[Floats, Floats],
    orders: tuple[Integers, Integers],
    child: Integers,
    depth: Integers,
    centroid: Floats,
    span: Integers,
) -> int:
    """Split nodes breadth first, filling the tree's arrays in place, and return the number of nodes.

    Each side is split by 2-means, and the halves are paired so that their centroids are nearest.
    """
    halves, cut = np.empty((2, 2, centroid.shape[2])), np.empty(2, np.int64)
    node, nodes = 0, 1
    while node < nodes:
        for side in range(2):
            rows = orders[side][span[side, node, 0] : span[side, node, 1]]
            cut[side] = two_means(frames[side], rows, halves[side]) if len(rows) >= SMALLEST_SPLIT else 0
        if cut[0] and cut[1]:
            x, y = halves[0], halves[1]
            straight = _squared(x[0], y[0]) + _squared(x[1], y[1])
            crossed = _squared(x[0], y[1]) + _squared(x[1], y[0]) < straight
            for side in range(2):
                for half in range(2):
                    new = nodes + (1 - half if side == 1 and crossed else half)
                    span[side, new, half] = span[side, node, half]
                    span[side, new, 1 - half] = span[side, node, 0] + cut[side]
                    depth[new] = depth[node] + 1
                    for k in range(centroid.shape[2]):
                        centroid[side, new, k] = halves[side, half, k]
            child[node] = nodes
            nodes += 2
        node += 1
    return nodes


@kernel
def two_means(frames: Floats, rows: Integers, centroids: Floats) -> int:
    """Split some rows of `frames` by 2-means, starting along their principal axis.

    Fill `centroids`, move the first cluster to the front of `rows`, and return its size. Return 0 if the
    frames cannot be split.
    """
    n, dims = len(rows), frames.shape[1]
    mean, centred = np.zeros(dims), np.empty((dims, n))
    for k in range(dims):
        for i in range(n):
            centred[k, i] = frames[rows[i], k] - frames[rows[0], k]
            mean[k] += centred[k, i] / n
        for i in range(n):
            centred[k, i] -= mean[k]
    along, axis = np.zeros(n), np.empty(dims)
    for k in range(dims):
        for i in range(n):
            along[i] += centred[k, i] ** 2
    farthest = along.argmax()
    if along[farthest] == 0:
        return 0
    # Power iteration from the farthest frame, which does not depend on the frames' order.
    for k in range(dims):
        axis[k] = centred[k, farthest]
    spread = 0.0
    for _ in range(100):
        np.dot(axis, centred, along)
        np.dot(centred, along, axis)
        previous, spread = spread, np.sqrt(np.dot(axis, axis))
        axis /= spread
        if abs(spread - previous) <= 1e-6 * spread:
            break
    first, threshold, size = np.zeros(n), 0.0, 0
    for _ in range(300):
        np.dot(axis, centred, along)
        changed, size = False, 0
        for i in range(n):
            changed |= first[i] != (along[i] > threshold)
            first[i] = along[i] > threshold
            size += int(first[i])
        if size in (0, n):
            return 0
        if not changed:
            break
        # The frames sum to zero, so the centroids are axis / size and −axis / (n − size).
        np.dot(centred, first, axis)
        threshold = 0.5 * np.dot(axis, axis) * (1 / size - 1 / (n - size))
    for k in range(dims):
        centre = frames[rows[0], k] + mean[k]
        centroids[0, k], centroids[1, k] = centre + axis[k] / size, centre - axis[k] / (n - size)
    front = 0
    for i in range(n):
        if first[i]:
            rows[front], rows[i] = rows[i], rows[front]
            front += 1
    return size


@kernel
def _squared(a: Floats, b: Floats) -> float:
    """Return the squared Euclidean distance between two vectors."""
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return total


@kernel
def _descend(frames: Floats, child: Integers, centroid: Floats) -> Integers:
    """Return the leaf that each frame reaches from the root, by always taking the nearer child centroid."""
    leaves = np.zeros(len(frames), np.int64)
    for i in range(len(frames)):
        while child[leaves[i]] >= 0:
            first = child[leaves[i]]
            is_second = _squared(frames[i], centroid[first + 1]) < _squared(frames[i], centroid[first])
            leaves[i] = first + is_second
    return leaves


@kernel
def _nearest_within(frames: Floats, target: Floats, order: Integers, spans: Integers) -> Integers:
    """Return the index of each frame's nearest target frame, among those in its span of `order`."""
    nearest = np.empty(len(frames), np.int64)
    for i in range(len(frames)):
        least = np.inf
        for j in order[spans[i, 0] : spans[i, 1]]:
            distance = _squared(frames[i], target[j])
            if distance < least:
                least, nearest[i] = distance, j
    return nearest
