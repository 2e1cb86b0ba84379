"""3x3 convolutions of stride 1 with fewer multiplications, for the optimised pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels import winograd as kernels
from opscope.engine.kernels.arrays import check_reach, readable
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.grid import Grid, Offsets, outer_sum, table
from opscope.engine.kernels.product import Product, padded_columns
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.threads import MOST_THREADS, Launch, thread_count
from opscope.engine.kernels.tile import MR
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import Image, arranged, new_value
from opscope.engine.ops.linear.matmul import pack_constant

TILES = tuple(kernels.WEIGHT_TRANSFORMS)
_CHUNK_FLOATS = 300_000  # transformed tiles and their sums, which should stay in the caches
_NO_MARGINS = ((0, 0), (0, 0))
_PIXELS = table(0, np.arange(max(TILES)) * W, 0)


def transformed_weights(weights: Array, tile: int) -> Array:
    """(positions, inputs, outputs) from oihw."""
    matrix = kernels.WEIGHT_TRANSFORMS[tile]
    both = np.kron(matrix, matrix).astype(np.float32)
    outputs, inputs = weights.shape[:2]
    taps = weights.reshape(outputs * inputs, 9).T
    return (both @ taps).reshape(-1, outputs, inputs).swapaxes(1, 2)


def pack_weights(weights: Array, tile: int) -> Array:
    return pack_constant(transformed_weights(weights, tile))


def convolve(
    ctx: Context,
    tile: int,
    corner: tuple[int, int],
    x: Array | Stored,
    packed: Array,
    finish: Finish,
    residual: Array | Stored | None,
    layout: Layout,
    redo: Callable[[Array], None],
) -> Stored:
    """`corner` is the padding above and to the left.

    The transforms would smear an Inf into NaN all over a tile. So if any sum is not finite, `redo`
    is given the output's memory, to compute the layer directly.
    """
    result, target = new_value(ctx, layout)
    source = arranged(ctx, x, W, _NO_MARGINS)
    added = Image(NOTHING, target.grid)
    if residual is not None:
        added = arranged(ctx, residual, W, _NO_MARGINS)
        check_reach(added.flat, (0, math.prod(added.grid.extents)))
    check_reach(source.flat, (0, math.prod(source.grid.extents)))
    inputs, outputs, positions = x.shape[1], result.shape[1], (tile + 2) ** 2
    finish.check(outputs)
    bands, chunks = _chunks(tile, corner, source.grid, target.grid, added.grid, thread_count())
    most = max(len(tiles) for tiles, _ in chunks)
    spread, sums = (ctx.empty((most * positions * padded_columns(n),)) for n in (inputs, outputs))
    probes = np.zeros(MOST_THREADS, np.float32)
    in_sizes = np.array([tile, *source.grid.shape[1:], *source.grid.steps[1:3]])
    out_sizes = np.array([tile, *result.shape[1:], *target.grid.steps[1:3], *added.grid.steps[1:3]])
    calls: list[Callable[[], None]] = []
    for in_tiles, out_tiles in chunks:
        work = 8 * len(in_tiles) * positions
        before = (source.flat, spread, in_tiles, in_sizes)
        after = (sums, added.flat, target.flat, *finish, out_tiles, _PIXELS, out_sizes, probes)
        product = _product(len(in_tiles), positions, inputs, outputs, bands > 1)
        calls += [
            Launch(kernels.transform_input, work * inputs, before),
            product.bind(readable(spread), packed, sums, Finish()),
            Launch(kernels.transform_output, work * outputs, after),
        ]

    def redo_if_not_finite() -> None:
        if math.isnan(sum(probes.tolist())):
            probes[:] = 0
            redo(target.flat)

    ctx.kernel = f"Winograd F({tile},3)"
    calls.append(redo_if_not_finite)
    for call in calls:
        ctx.launch(call)
    return result


@lru_cache(maxsize=128)
def _chunks(
    tile: int, corner: tuple[int, int], source: Grid, target: Grid, added: Grid, threads: int
) -> tuple[int, list[tuple[Offsets, Offsets]]]:
    """The number of bands, and the tiles as the two transforms see them, a chunk at a time.

    If there are tiles enough, each thread has a band of the image and each chunk a part of every
    band. A tile then stays in one core's cache from the first transform to the last.
    """
    firsts = [np.arange(0, size, tile) for size in target.shape[2:]]
    y, x = (np.tile(a.ravel(), target.shape[0]) for a in np.meshgrid(*firsts, indexing="ij"))
    reads = source.places(along - pad for along, pad in zip(firsts, corner, strict=True))
    offsets: list[Any] = [outer_sum([source.items(), reads])]
    offsets += [outer_sum([grid.items(), grid.places(firsts)]) for grid in (target, added)]
    inputs, outputs = source.shape[1], target.shape[1]
    # Each chunk reads all the weights, so it should not be much smaller than they are.
    fewest = max(inputs * outputs // (inputs + outputs), MR)
    most = max(_CHUNK_FLOATS // ((tile + 2) ** 2 * (inputs + outputs)), fewest)
    bands = threads if len(y) >= threads * fewest else 1
    members = np.split(np.arange(len(y)), len(y) * np.arange(1, bands) // bands)
    longest = len(members[-1])
    step = MR if bands == 1 else 1  # even chunks leave each thread the same part of the scratch
    size = -(-longest // (-(-longest // most) * step)) * step
    chosen = [np.concatenate([m[i : i + size] for m in members]) for i in range(0, longest, size)]
    before, after = table(*offsets, y - corner[0], x - corner[1]), table(*offsets, y, x)
    return bands, [(before[numbers], after[numbers]) for numbers in chosen]


@lru_cache(maxsize=256)
def _product(tiles: int, positions: int, inputs: int, outputs: int, own_rows: bool) -> Product:
    a_pitch, out_pitch = padded_columns(inputs), padded_columns(outputs)
    tile, position = np.arange(tiles) * positions, np.arange(positions)
    items = table(position * a_pitch, position * inputs * out_pitch, position * out_pitch, 0, 0)
    runs = np.array([0]), np.array([inputs])
    rows = table(tile * a_pitch, tile * out_pitch, 0)
    return Product(rows, runs, outputs, items, blocked=True, own_rows=own_rows)
