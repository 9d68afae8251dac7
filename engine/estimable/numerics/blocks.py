"""Work on rows in blocks that fit the cache, on all cores, with the same result on any number.

Where a block reduces to a few numbers, use `np.dot`: `@` keeps the interpreter's lock unless its
result has more than 500, and so the threads would take turns.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, reduce
from threading import get_ident
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (has a BLAS of its own, which must be loaded to be limited)
from scipy import sparse
from threadpoolctl import ThreadpoolController

from estimable.core.arrays import Floats, stretches

_T = TypeVar("_T")

_BLOCK_VALUES = 400_000
_BLOCK_ROWS = (1_024, 65_536)
_CHUNKS = 16
_PRODUCT_ROWS, _THREADED_PRODUCTS = 192, 10_000_000
_WIDE, _SPARSE = 400, 0.02


def row_blocks(n_rows: int, width: int, fewest: int = 0) -> list[slice]:
    """Consecutive blocks for rows of `width` numbers. They depend on the shape alone."""
    if n_rows <= _BLOCK_ROWS[0]:
        return [slice(0, n_rows)]
    size = min(max(_BLOCK_VALUES // max(width, 1), _BLOCK_ROWS[0], fewest), _BLOCK_ROWS[1])
    return stretches(0, n_rows, size)


def map_blocks(work: Callable[[slice], _T], blocks: list[slice]) -> list[_T]:
    return [work(blocks[0])] if len(blocks) == 1 else list(_in_threads(work, blocks))


def join_blocks(work: Callable[[slice], Floats], blocks: list[slice]) -> Floats:
    return work(blocks[0]) if len(blocks) == 1 else np.concatenate(map_blocks(work, blocks))


def reduce_blocks(
    work: Callable[[slice], _T], combine: Callable[[_T, _T], _T], blocks: list[slice]
) -> _T:
    """Combine the blocks' results in a fixed order, holding only a few at a time."""
    if len(blocks) == 1:
        return work(blocks[0])
    chunks = stretches(0, len(blocks), -(-len(blocks) // _CHUNKS))
    return reduce(combine, _in_threads(lambda c: reduce(combine, map(work, blocks[c])), chunks))


def large_product(left: Floats, right: Floats) -> Floats:
    """For what may be large: on all cores, or past the zeros of codings and of many means."""
    width = left.shape[1]
    if width > _WIDE and np.count_nonzero(used := left != 0) < _SPARSE * used.size:
        places = np.divmod(np.flatnonzero(used), width)
        return np.asarray(sparse.csr_array((left[places], places), left.shape) @ right)
    if left.size * right.shape[1] < _THREADED_PRODUCTS:
        return left @ right
    product = np.empty((len(left), right.shape[1]))
    blocks = stretches(0, len(left), _PRODUCT_ROWS)
    map_blocks(lambda rows: np.matmul(left[rows], right, out=product[rows]), blocks)
    return product


def use_one_blas_thread() -> None:
    """For a server: BLAS sums in an order that depends on its threads, and ours do not."""
    _libraries().limit(limits=1, user_api="blas")


@cache
def has_small_kernels() -> bool:
    """OpenBLAS multiplies small matrices without first packing them, but only with AVX-512."""
    kinds = {library.get("architecture") for library in _libraries().info()}
    return not kinds.isdisjoint(["SkylakeX", "Cooperlake", "SapphireRapids"])


def _in_threads(work: Callable[[slice], _T], parts: list[slice]) -> Iterator[_T]:
    def quietly(part: slice) -> _T:
        with np.errstate(all="ignore"):
            return work(part)

    with _libraries().limit(limits=1, user_api="blas"):
        yield from _threads(os.getpid(), get_ident()).map(quietly, parts)


@lru_cache(maxsize=32)
def _threads(process: int, caller: int) -> ThreadPoolExecutor:
    """Kept, as new threads work on cold memory. Each caller has its own, so none waits in line."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _CHUNKS))


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
