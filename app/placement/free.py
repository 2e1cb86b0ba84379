"""networkx's own layouts, for small graphs and selections."""

from __future__ import annotations

from collections.abc import Iterable

import networkx as nx
import numpy as np

from opscope.app.placement.network import Array

_CLEARANCE = 56.0


def rearrange(
    method: str, boxes: Array, cards: list[int], links: Iterable[tuple[int, int]]
) -> Array:
    """How far to move each of these cards. They end up beside the others, and clear of them.

    `boxes` holds the left, top, right and bottom of all cards.
    """
    index = {card: position for position, card in enumerate(cards)}
    corners, others = boxes[:, cards].T, np.delete(boxes, cards, axis=1)
    sizes, centres = corners[:, 2:] - corners[:, :2], (corners[:, 2:] + corners[:, :2]) / 2
    among = [(index[a], index[b]) for a, b in links if a in index and b in index]
    points = _arrange(method, sizes, among) + centres.mean(axis=0)
    (left, top), (_, bottom) = (points - sizes / 2).min(axis=0), (points + sizes / 2).max(axis=0)
    beside = others[2, (others[1] < bottom) & (others[3] > top)]
    if len(beside):
        points[:, 0] += beside.max() + _CLEARANCE - left
    return (points - centres).round()


def _arrange(method: str, sizes: Array, links: Iterable[tuple[int, int]]) -> Array:
    """Centres around the origin for cards of these widths and heights, such that none overlap."""
    graph = nx.Graph()
    graph.add_nodes_from(range(len(sizes)))
    graph.add_edges_from((a, b) for a, b in links if a != b)
    if method == "bfs":  # it needs one root from which all can be reached
        graph.add_edges_from([(-1, min(part)) for part in nx.connected_components(graph)])
        found = nx.bfs_layout(graph, -1, align="horizontal")
    elif method in ("spring", "forceatlas2"):
        # Above 500 nodes, the first would need SciPy.
        found = getattr(nx, f"{method}_layout")(graph, seed=0) if len(sizes) > 1 else {0: (0, 0)}
    else:
        found = getattr(nx, f"{method}_layout")(graph)
    points = np.array([found[index] for index in range(len(sizes))], float)
    return _spread(points - points.mean(axis=0), sizes + _CLEARANCE)


def _spread(points: Array, cells: Array) -> Array:
    """Enlarge until the typical card is clear of its neighbours, then move the others outwards."""
    needed = (cells[:, None] + cells[None]) / 2
    apart = (np.abs(points[:, None] - points[None]) / needed).max(axis=2)
    np.fill_diagonal(apart, np.inf)
    points = points / max(float(np.median(apart.min(axis=1))), 1e-6)
    order = np.argsort(np.hypot(*points.T))
    for count, card in enumerate(order):
        placed, angle = order[:count], np.arctan2(points[card, 1], points[card, 0])
        while (np.abs(points[placed] - points[card]) < needed[card, placed] - 1).all(axis=1).any():
            points[card] += 16 * np.array((np.cos(angle), np.sin(angle)))
    return points.round()
