import numpy as np
import pytest

from tests.support.tflite_files import INT4, File, T, constant, draw, fed, grid, result

pytestmark = pytest.mark.parametrize("dtype", ["f4", "i1", "u1", "i2"])


def alike(rng, x, shape):
    return fed(draw(rng, x.dtype, shape).values, x.dtype, scale=x.scale, zero=x.zero)


def test_new_shapes(check, rng, dtype):
    x = draw(rng, dtype, (2, 1, 6, 1))
    check("RESHAPE", [x, constant([3, -1])], x.like())
    check("RESHAPE", [x, fed([4, 3], "i4")], x.like())
    check("RESHAPE", [x], x.like(), new_shape=(-1, 2))
    check("RESHAPE", [x, constant([[3, 4]])], x.like(), new_shape=(2, 6))
    check("RESHAPE", [alike(rng, x, (1, 1))], x.like(), new_shape=(0,))
    for axes in ((), (1,), (-1, 1)):
        check("SQUEEZE", [x], x.like(), squeeze_dims=axes)
    for axis in (0, [2], -1):
        check("EXPAND_DIMS", [x, constant(axis)], x.like())
    for order in ([3, 0, 2, 1], [0, -1, 1, 2]):
        check("TRANSPOSE", [x, constant(order)], x.like())
    check("TILE", [x, constant([1, 2, 3, 1])], x.like())
    check("BROADCAST_TO", [x, constant([3, 2, 4, 6, 2])], x.like(), version=2)
    for kind in ("i4", "i8"):
        check("SHAPE", [x], T(kind), out_type=f"INT{8 * int(kind[1])}")
    check("RANK", [x], T("i4"))


def test_joining_and_splitting(check, rng, dtype):
    x = draw(rng, dtype, (2, 6, 4))
    for axis in (0, 1, -1):
        for count in (1, 3):
            parts = [alike(rng, x, (2, 6, 4)) for _ in range(count)]
            check("CONCATENATION", parts, x.like(), axis=axis)
            check("PACK", parts, x.like(), axis=axis, values_count=count)
        size = x.values.shape[axis]
        check("UNPACK", [x], [x.like() for _ in range(size)], axis=axis, num=size)
        check("SPLIT", [constant(axis), x], [x.like(), x.like()], num_splits=2)
        given = [x, constant([-1, 1]), constant([axis])]
        check("SPLIT_V", given, [x.like(), x.like()], num_splits=2)
    if dtype == "u1":
        parts = [draw(rng, dtype, (40, 9), reach=reach) for reach in (1, 3, 9)]
        check("CONCATENATION", parts, result(rng, dtype), axis=1)


def test_slices(check, rng, dtype):
    x = draw(rng, dtype, (4, 5, 6))
    for make in (constant, fed):
        for kind in ("i4", "i8"):
            check("SLICE", [x, make([1, 0, 2], kind), make([2, -1, 3], kind)], x.like())
    for _ in range(40):
        steps = rng.choice([1, 1, 2, -1, -2], 3)
        begin, end = rng.integers(-4, 4, 3), rng.integers(-8, 8, 3)
        masks = {name: int(rng.integers(8)) for name in ("begin_mask", "end_mask")}
        shrunk = rng.integers(0, 2, 3) * (steps > 0)
        masks["shrink_axis_mask"] = int(shrunk @ [1, 2, 4])
        end = np.where(shrunk, begin + 1, end)
        check("STRIDED_SLICE", [x, *map(constant, (begin, end, steps))], x.like(), **masks)
    for masks in ({"ellipsis_mask": 1}, {"new_axis_mask": 2}, {}):
        check("STRIDED_SLICE", [x, *map(constant, ([1, 1], [3, 4], [1, 1]))], x.like(), **masks)
    check("STRIDED_SLICE", [x, *map(constant, ([1] * 3, [2] * 3, [1] * 3))], x.like(), offset=True)


def test_slices_that_share_their_bounds(tmp_path, rng, dtype):
    """One takes entry 0 of them as a number and the other as a list, which are not the same."""
    x, bounds = draw(rng, dtype, (4, 5)), [constant([n]) for n in (1, 2, 1)]
    steps = [("STRIDED_SLICE", [x, *bounds], [x.like()], {"shrink_axis_mask": n}) for n in (0, 1)]
    file = File()
    file.subgraph(steps, [step[2][0] for step in steps])
    file.check(tmp_path)


def test_padding(check, rng, dtype):
    x = draw(rng, dtype, (2, 4, 5, 3))
    for kind in ("i4", "i8"):
        amounts = constant([[0, 1], [2, 1], [0, 3], [1, 0]], kind)
        check("PAD", [x, amounts], x.like())
        check("PADV2", [x, amounts, alike(rng, x, ())], x.like())
        for mode in ("REFLECT", "SYMMETRIC"):
            check("MIRROR_PAD", [x, amounts], x.like(), mode=mode)


def test_blocks(check, rng, dtype):
    for shape, block, amounts in (
        ((6, 5, 7, 2), [2, 3], [[0, 1], [1, 1]]),
        ((4, 6, 3), [4], [[1, 1]]),
    ):
        x = draw(rng, dtype, shape)
        for name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"):
            check(name, [x, constant(block), constant(amounts)], x.like())
    x = draw(rng, dtype, (2, 6, 12, 36))
    for case in grid(name=("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), size=(2, 3)):
        if dtype != "i2":
            check(case["name"], [x], x.like(), block_size=case["size"])


def test_gathering(check, rng, dtype):
    x = draw(rng, dtype, (3, 4, 5))
    for case in grid(axis=(0, 1, -1), shape=((), (4,), (2, 3)), kind=("i4", "i8")):
        indices = fed(rng.integers(0, 3, case["shape"]), case["kind"])
        check("GATHER", [x, indices], x.like(), axis=case["axis"])
    for batches in (1, -1):
        indices = fed(rng.integers(0, 4, (3, 2)), "i4")
        check("GATHER", [x, indices], x.like(), axis=2, batch_dims=batches)
    for depth in (1, 2, 3):
        check("GATHER_ND", [x, fed(rng.integers(0, 3, (2, 4, depth)), "i4")], x.like())
    check("REVERSE_V2", [x, constant([1])], x.like())
    if dtype in ("f4", "i1"):
        for starts in ([1, 0, 2], [9, -4, 1]):
            given = [x, alike(rng, x, (1, 4, 2)), fed(starts, "i4")]
            check("DYNAMIC_UPDATE_SLICE", given, x.like())


def test_making_tensors(check, rng, dtype):
    value = draw(rng, dtype, ())
    if dtype != "u1":
        for make in (constant, fed):
            check("FILL", [make([2, 3], "i4"), value], value.like())
    if dtype != "i2":
        for axis in (-1, 0, 1):
            given = [fed([[0, 3], [-1, 9]], "i4"), constant(4), value, alike(rng, value, ())]
            check("ONE_HOT", given, value.like(), axis=axis)
    if dtype == "f4":
        x = draw(rng, dtype, (3, 4))
        check("ZEROS_LIKE", [x], T())
        check("RANGE", [constant(1), constant(9), constant(3)], T("i4"))
        check("WHERE", [fed(x.values > 0, bool)], T("i8"))
        check("BROADCAST_ARGS", [constant([3, 1]), constant([2, 1, 5])], T("i4"))
        check("SCATTER_ND", [fed([[1], [4], [1]], "i4"), x, constant([5, 4])], T())
        check("REVERSE_SEQUENCE", [x, fed([2, 4, 1], "i4")], T(), seq_dim=1, batch_dim=0)


def test_embeddings(check, rng, dtype):
    kinds = {"f4": "f4", "i1": "i1", "u1": "i1", "i2": INT4}
    table = draw(rng, kinds[dtype], (9, 6), False, symmetric=True)
    if dtype in ("u1", "i2"):
        table.scale = table.scale * rng.uniform(0.5, 1, 9)
    check("EMBEDDING_LOOKUP", [fed([3, 0, 8, 3], "i4"), table], T())
