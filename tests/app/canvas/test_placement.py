"""The promises of placement, checked on the geometry that is drawn."""

import os
import random
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from onnx.helper import make_node

from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.compose import Composer
from opscope.app.canvas.model.groups import Group
from opscope.app.placement import loops
from opscope.app.placement.free import rearrange
from opscope.engine import Workspace
from opscope.engine.session import Session
from tests.support import stand_ins
from tests.support.corpus import corpus_file, large_model
from tests.support.models import make_model, session_of
from tests.support.random_edits import edit_at_random

pytestmark = pytest.mark.usefixtures("qapp")

_ROOT = Path(os.environ.get("OPSCOPE_CORPUS", "no corpus"))
_MODELS = [p for p in sorted(_ROOT.glob("*/*")) if p.suffix in (".onnx", ".xml", ".tza")]
_CORPUS = [path.relative_to(_ROOT).as_posix() for path in _MODELS] or ["none"]


def _segments(scene):
    """The three straight stretches of each piece, as boxes along the flow, and their wires."""
    a0, l0, track, a1, l1 = scene.pieces
    track = np.where(a0 == a1, l1, track)
    ends = np.concatenate(
        [(a0, l0, a0, track), (a0, track, a1, track), (a1, track, a1, l1)], axis=1
    )
    boxes = np.concatenate((np.minimum(ends[:2], ends[2:]), np.maximum(ends[:2], ends[2:])))
    return boxes, np.tile(scene.piece_wire, 3)


def _inside(box, others):
    near, start, far, end = box + (0.01, 0.01, -0.01, -0.01)
    return (others[0] < far) & (others[2] > near) & (others[1] < end) & (others[3] > start)


def check_geometry(scene):
    diagram, (segments, wires) = scene.diagram, _segments(scene)
    segment_tiling = diagram.card_graph_index[diagram.wire_card[wires]]
    for tiling, frame in enumerate(diagram.graph_frame):
        cards = np.flatnonzero(diagram.card_graph_index == tiling)
        boxes, lines = scene.flow_boxes[:, cards], segments[:, segment_tiling == tiling]
        for card, box in zip(cards, boxes.T, strict=True):
            assert _inside(box, boxes).sum() == 1, f"{diagram.cards[card].key} overlaps a card"
            assert not _inside(box, lines).any(), f"{diagram.cards[card].key} is struck"
            assert frame < 0 or scene.body_rect(tiling).contains(scene.rect(card))
    ports = [scene.edge_point(edge).toTuple() for edge in range(len(diagram.edge_card))]
    assert len(set(ports)) == len(diagram.edge_card), "two inputs share a port"
    ends = scene.piece_edge >= 0
    assert sorted(scene.piece_edge[ends]) == list(range(len(diagram.edge_card)))
    arrivals = [scene.point(*point).toTuple() for point in scene.pieces[3:, ends].T]
    np.testing.assert_allclose(arrivals, [ports[e] for e in scene.piece_edge[ends]], atol=1e-6)


def check_width(scene):
    """It is not much more than the most crowded layer's cards and lanes need."""
    diagram, (segments, wires) = scene.diagram, _segments(scene)
    near, start, far, _ = scene.flow_boxes[:, diagram.card_graph_index == 0]
    is_outer = diagram.card_graph_index[diagram.wire_card[wires]] == 0
    needed = 0
    for top in np.unique(start):
        passing = is_outer & (segments[1] <= top + 1) & (segments[3] >= top + 1)
        lanes = np.unique(segments[0, passing])
        assert len(lanes) == len(np.unique(wires[passing])), "a tensor has two lanes"
        needed = max(needed, (far - near + 20)[start == top].sum() + 16 * len(lanes))
    assert far.max() - near.min() <= 1.5 * needed + 500


def _check_every_arrangement(session):
    analysis, tree = session.snapshot.analysis, Group.of(session.model)
    plain = Composer().compose(analysis, Arrangement())
    check_geometry(plain)
    check_width(plain)
    shown = set(plain.diagram.members.node.tolist())
    assert shown >= {node.id for node in session.model.graph.nodes.values()}
    for arrangement in (
        Arrangement(horizontal=True),
        Arrangement(fold_shapes=True, fold_quantisation=True, aspect=1.5),
        Arrangement().with_closed(list(tree.children.values()), True),
    ):
        check_geometry(Composer().compose(analysis, arrangement))


@pytest.mark.parametrize("name", _CORPUS)
def test_every_corpus_model(name):
    _check_every_arrangement(Session.open(corpus_file(name)))


@pytest.mark.parametrize("name", ["resnet50", "minilm", "piper", "kokoro"])
def test_large_models(name):
    _check_every_arrangement(Session.open(large_model(name)))


def _tangle(seed, cycles):
    chance, count = random.Random(seed), 30

    def sources(index):
        names = ["x", *(f"t{i}" for i in range(count if cycles else index))]
        return chance.choices(names, k=chance.randint(1, 3))

    nodes = [make_node("Sum", sources(i), [f"t{i}"], f"n{i}") for i in range(count)]
    return session_of(make_model(nodes, {"x": [2]}, [f"t{count - 1}"]))


@pytest.mark.parametrize("seed", range(12))
def test_a_graph_with_cycles_still_draws(seed):
    session = _tangle(seed, cycles=True)
    links = [(name, n.outputs[0]) for n in session.model.graph.nodes.values() for name in n.inputs]
    assert not nx.is_directed_acyclic_graph(nx.DiGraph(links))
    for arrangement in (Arrangement(), Arrangement(horizontal=True, aspect=1.0)):
        scene = Composer().compose(session.snapshot.analysis, arrangement)
        assert len(scene.diagram.edge_card) == len(links) + 1
        check_geometry(scene)


@pytest.mark.parametrize("seed", range(8))
def test_the_promises_hold_through_random_edits(seed):
    session, composer, chance = _tangle(seed, cycles=False), Composer(), random.Random(seed)
    for _ in range(15):
        check_geometry(composer.compose(session.snapshot.analysis, Arrangement(), stable=True))
        edit_at_random(Workspace(session), chance)


@pytest.mark.parametrize("real", [None, "onnx/mobilenetv2_keras_tf2onnx.onnx"])
def test_the_main_path_is_straight_and_an_edit_leaves_other_cards_where_they_were(real, tmp_path):
    session = Session.open(corpus_file(real) if real else stand_ins.network(tmp_path))
    composer = Composer()
    before = composer.compose(session.snapshot.analysis, Arrangement())
    convolutions = [i for i, card in enumerate(before.diagram.cards) if card.title == "Conv"]
    assert len({before.rect(card).center().x() for card in convolutions}) == 1
    middle = convolutions[len(convolutions) // 2]
    Workspace(session).insert_node("Neg", before.diagram.node(middle).outputs[0])
    after = composer.compose(session.snapshot.analysis, Arrangement(), stable=True)
    cards = [after.diagram.by_key[card.key] for card in before.diagram.cards]
    x, y = (after.boxes[:, cards] - before.boxes)[:2]
    assert not x.any() and not y[before.boxes[1] <= before.boxes[1, middle]].any()


def test_compiled_loops_place_as_interpreted_ones_do(monkeypatch):
    analysis = _tangle(0, cycles=True).snapshot.analysis
    interpreted = Composer().compose(analysis, Arrangement())
    monkeypatch.setattr(loops, "_MOST_INTERPRETED", 0)
    compiled = Composer().compose(analysis, Arrangement())
    np.testing.assert_array_equal(compiled.boxes, interpreted.boxes)
    np.testing.assert_array_equal(compiled.pieces, interpreted.pieces)


@pytest.mark.parametrize(
    "method", ["spring", "forceatlas2", "bfs", "spectral", "circular", "spiral"]
)
@pytest.mark.parametrize("count", [2, 12, 32])
def test_networkx_layouts_leave_no_overlap(method, count):
    scene = Composer().compose(_tangle(1, cycles=False).snapshot.analysis, Arrangement())
    diagram, boxes = scene.diagram, scene.boxes.copy()
    links = zip(
        diagram.wire_card[diagram.edge_wire].tolist(), diagram.edge_card.tolist(), strict=True
    )
    boxes[:, :count] += np.tile(rearrange(method, scene.boxes, list(range(count)), links).T, (2, 1))
    assert all(_inside(box, boxes).sum() == 1 for box in boxes.T)
