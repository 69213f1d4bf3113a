"""The Nyström extension for acting. On one state a torch call costs several times a NumPy call, whatever it does."""

import numpy as np
import torch
from torch import from_numpy

from torchpvf.bases.nystrom import Nystrom
from torchpvf.graph.affinity import NO_EDGE, TIE, Moves, NearestNeighbors, Pairs
from torchpvf.graph.scaling import SQUASH

LOG_DIRECTIONS = np.array([NO_EDGE, 0, np.log(2)])


class Snapshot:
    """``Nystrom`` on NumPy views of its tensors. All but the usual parts are called as they are, in torch."""

    def __init__(self, nystrom: Nystrom) -> None:
        self.graph, self.gain = nystrom.graph, nystrom.gain
        tensors = {**vars(nystrom), **vars(self.graph), **vars(self.graph.frame), **vars(self.graph.locator)}
        self.arrays = {name: value.numpy() for name, value in tensors.items() if isinstance(value, torch.Tensor)}

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        a, frame = self.arrays, self.graph.frame
        points = (frame.coordinates(from_numpy(rows.astype(np.float64))).numpy(force=True) - a["center"]) * a["factor"]
        if frame.squash:
            points = np.tanh(points / SQUASH) * SQUASH
        points = points.dot(a["metric"]) if a["metric"].ndim == 2 else points * a["metric"]
        near = cells = np.empty(0, int)
        if len(a["table"]) and len(rows) * len(a["norms"]) > 30_000:
            cells = self.graph.cells(from_numpy(points)).numpy()
        else:
            distances = points.dot(a["columns"]) + a["norms"]
            if len(a["table"]) or len(a["remainder"]):
                cells = a["anchor_cells"][distances.argmin(1)] if len(a["anchors"]) else distances.argmin(1)
        if len(a["table"]):
            around = a["packed"].take(near := a["table"].take(cells, 0), 0)
            distances = np.add.reduce(np.square(around[..., :-2] - points[:, None]), 2)
        else:
            around, distances = a["packed"][:-1], distances + np.add.reduce(points * points, 1, keepdims=True)
        logs = self._log_weights(distances, around[..., -2], around[..., -1])
        if len(a["table_logs"]):
            logs = logs + a["table_logs"][cells]
        if len(a["log_mass"]):
            logs = logs + (a["log_mass"][near] if len(a["table"]) else a["log_mass"])
        steps = np.exp(logs - np.maximum.reduce(logs, 1, keepdims=True))
        steps /= np.add.reduce(steps, 1, keepdims=True)
        if len(a["table"]):
            features = (steps[:, None] @ a["extension"].take(near, 0))[:, 0]
        elif len(rows) * a["extension"].size > 200_000:  # NumPy would start threads, which get in the way of torch's
            features = (from_numpy(steps) @ from_numpy(a["extension"])).numpy()
        else:
            features = steps.dot(a["extension"])
        if self.gain is not None:
            features *= self.gain(from_numpy(logs)).numpy(force=True)
        if len(a["remainder"]):
            features += a["remainder"][cells]
        return np.minimum(np.maximum(features, -a["bound"]), a["bound"])

    def _log_weights(self, distances: np.ndarray, spacing: np.ndarray, reach: np.ndarray) -> np.ndarray:
        spec, logs = self.graph.spec, distances * (-1 / self.graph.spec.bandwidth)
        if spec.gaussian or type(spec.edges) is Moves:
            return logs
        if (type(spec.edges), spec.weights, spec.symmetrize) == (NearestNeighbors, "gaussian", "sum"):
            own = np.partition(distances, spec.num_neighbors)[:, spec.num_neighbors, None] * TIE
            return logs + LOG_DIRECTIONS[np.add(distances <= own, distances <= reach, dtype=np.intp)]
        pairs = Pairs(from_numpy(distances), from_numpy(spacing), from_numpy(reach), spec.symmetrize)
        return spec.edges.log_weights(pairs, spec).numpy(force=True)
