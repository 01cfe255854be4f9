"""Finds pictures that are the same but for their size, their compression or a slight move of the camera."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# Records and ensembles store sketches, so a change to these needs a new format.
THUMBNAIL = 64
FREQUENCIES = 16
COLOUR_FREQUENCIES = 6
WIDTH = 64

FLAT = 20  # a weighted spectrum below this is that of a blank picture
TIGHTEST = 0.055  # re-saved copies lie within this radius
WIDEST = 0.55  # and the frames of a burst within this one
UNRELATED = 1.3  # the distance of photographs of different things
REFERENCES = 500
ALIKE_SHARE = 0.1

# Locality-sensitive hashing.
TABLES = 48
PLANES = 32
NEIGHBOURS = 3


def sketch(picture: Image.Image) -> NDArray[np.int8] | None:
    """`(WIDTH,)` a direction that stands for the picture's coarse structure; `None` for a blank one."""
    thumbnail = picture.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).convert("YCbCr")
    spectrum = dctn(np.asarray(thumbnail, dtype=np.float32), axes=(0, 1), norm="ortho")[:FREQUENCIES, :FREQUENCIES]
    weighted = (spectrum * _frequency_weights()).ravel()
    if np.linalg.norm(weighted) < FLAT:
        return None
    return to_bytes(weighted @ _projection())


def to_bytes(direction: NDArray) -> NDArray[np.int8]:
    return np.round(127 * direction / max(np.abs(direction).max(), 1e-9)).astype(np.int8)


@cache
def _frequency_weights() -> NDArray:
    """Amplitude falls with frequency in all pictures. This evens it out, and drops the mean."""
    frequency = np.hypot(*np.indices((FREQUENCIES, FREQUENCIES)))
    colour = frequency * (frequency < COLOUR_FREQUENCIES)
    return np.stack([frequency, colour, colour], axis=2)


@cache
def _projection() -> NDArray:
    """NumPy promises the same numbers in every release only for its legacy generator."""
    return np.random.RandomState(0).normal(size=(FREQUENCIES**2 * 3, WIDTH))


def copy_radii(points: NDArray) -> NDArray:
    """`(pictures,)` the distance within which each one's copies lie. It shrinks where many others look like it."""
    references = points[np.random.default_rng(0).permutation(len(points))[:REFERENCES]]
    rank = min(len(references) - 1, 1 + int(ALIKE_SHARE * len(references)))  # the nearest may be the picture itself
    chunks = np.array_split(points, 1 + len(points) // 10_000)
    cosines = np.concatenate([-np.partition(-chunk @ references.T, rank)[:, rank] for chunk in chunks])
    alike = np.sqrt((2 - 2 * cosines).clip(0))
    return np.clip(WIDEST * (alike / UNRELATED) ** 4, TIGHTEST, WIDEST)


def copy_clusters(sketches: NDArray, blocks: NDArray | None = None) -> NDArray[np.int64]:
    """`(pictures,)` numbers, equal for copies and for copies of copies. Pictures of different `blocks` stay apart."""
    block_numbers = np.zeros(len(sketches), int) if blocks is None else np.unique(blocks, return_inverse=True)[1]
    table = np.column_stack([block_numbers.astype(np.int32), sketches])
    distinct, inverse = np.unique(table, axis=0, return_inverse=True)
    pairs = _near_pairs(_unit(distinct[:, 1:]), block=distinct[:, 0])
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(distinct), len(distinct)))
    _, clusters = connected_components(graph, directed=False)
    return clusters[inverse].astype(np.int64)


def _near_pairs(points: NDArray[np.float32], block: NDArray) -> NDArray:
    """`(2, pairs)` points of one block that lie within each other's radius.

    Each table sorts the points by their side of some random planes, which brings near ones together, and compares
    each with the next few. So time grows as n log n.
    """
    least_cosines = 1 - copy_radii(points) ** 2 / 2
    centred = points - points.mean(0)
    random = np.random.default_rng(0)
    links = []
    for _ in range(TABLES):
        planes = random.normal(size=(WIDTH, PLANES)).astype(np.float32)
        sides = centred @ planes > 0
        order = np.lexsort([sides @ 2 ** np.arange(PLANES), block])
        ordered = points[order]
        for step in range(1, NEIGHBOURS + 1):
            cosines = np.einsum("ij,ij->i", ordered[:-step], ordered[step:])
            pairs = np.stack([order[:-step], order[step:]])
            near = (cosines >= least_cosines[pairs].max(0)) & (block[pairs[0]] == block[pairs[1]])
            links.append(pairs[:, near])
    return np.concatenate(links, axis=1)


def _unit(sketches: NDArray) -> NDArray[np.float32]:
    points = sketches.astype(np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-9)
