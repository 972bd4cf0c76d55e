"""Read boosted trees out of a run's graph, for a page's script to walk."""

from typing import Any

from onnx.helper import get_attribute_value

from riskcert.models.classifier import Scorer
from riskcert.models.estimators import LEAST_PROBABILITY, GraphScorer


def trees_of(scorer: Scorer, classes: int) -> dict[str, Any] | None:
    """Describe the trees, or give None for a graph that does anything else, such as scaling its inputs.

    A tree is a list of nodes. A branch is an input's place, a limit, and the nodes for up to it and above it.
    A leaf is an output's place and what it adds to that.
    """
    if not isinstance(scorer, GraphScorer):
        return None
    nodes = [node for node in scorer.session.model.graph.node if node.op_type not in ("Identity", "Cast")]
    if [node.op_type for node in nodes] != ["TreeEnsembleClassifier"]:
        return None
    given: dict[str, Any] = {one.name: get_attribute_value(one) for one in nodes[0].attribute}
    outputs = 1 if classes == 2 else classes

    def rows(*names: str) -> list[tuple[Any, ...]]:
        return list(zip(*(given.get(name, ()) for name in names), strict=False))

    leaves = rows("class_treeids", "class_nodeids", "class_ids", "class_weights")
    base = given.get("base_values", [0.0] * outputs)
    if (
        given.get("post_transform") != (b"LOGISTIC" if classes == 2 else b"SOFTMAX")
        or not set(given["nodes_modes"]) <= {b"BRANCH_LEQ", b"LEAF"}
        or len(leaves) != given["nodes_modes"].count(b"LEAF")
        or {output for _, _, output, _ in leaves} != set(range(outputs))
        or len(base) != outputs
    ):
        return None
    trees: dict[int, dict[int, list[float]]] = {}
    parts = ("treeids", "nodeids", "featureids", "values", "truenodeids", "falsenodeids")
    for tree, node, *rest in rows(*(f"nodes_{part}" for part in parts)) + leaves:
        trees.setdefault(tree, {})[node] = rest
    listed = [[tree.get(node) for node in range(max(tree) + 1)] for tree in trees.values()]
    return {"nodes": listed, "base": base, "least": LEAST_PROBABILITY}
