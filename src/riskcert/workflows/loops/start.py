"""Refuse a loop on a model that may have learnt from the data before it."""

import numpy as np
import torch
from torch import nn

from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs, class_scores
from riskcert.errors import InputError, refuse, require_flag
from riskcert.workflows.loops.history import LoopRecord
from riskcert.workflows.loops.own_data import OwnData
from riskcert.workflows.pipeline.starting_weights import (
    JUDGED_ROWS,
    module_findings,
    trained_module,
    unlikely_accuracy,
    vouched_model,
)


def admit_model(
    model: nn.Module,
    record: LoopRecord,
    pretrained: bool,
    *,
    is_resumed: bool = False,
    processes: ProcessGroup = ONE_PROCESS,
) -> tuple[str, ...]:
    """Refuse a model that looks trained and is not declared so, and give what the certificate must record.

    A model was judged already if the loop resumes, or goes on from another.
    Every process starts from the leader's weights.
    """
    require_flag("pretrained", pretrained)
    if pretrained or is_resumed or record.earlier:
        findings = []
    elif (undone := record.earlier_loops_undone()) and not any(undone):
        findings = [trained_module("an earlier loop has moved it")]
    else:  # steps that were undone still leave their gradients and counts of writes
        findings = module_findings(model, by_values_alone=any(undone))
    refuse(processes.shared(findings))
    return processes.shared(vouched_model(model, pretrained))


def require_inaccurate(network: Network, data: OwnData) -> None:
    """Refuse a classifier that is accurate before training. This reads the rows, and so is not private."""
    rows = np.unique(data.unit_of_row, return_index=True)[1]
    rows = rows[:: len(rows) // JUDGED_ROWS + 1]
    try:
        labels = ModuleOutputs(network, network.start).labelled_scores(data.rows, rows)[1]
    except InputError:  # the targets are not classes
        return

    def scores_at(weights: torch.Tensor) -> torch.Tensor:
        places, outputs, _ = zip(*ModuleOutputs(network, weights).batches(data.rows, rows), strict=True)
        return class_scores(torch.cat(outputs))[np.concatenate(places).argsort()]

    refuse(unlikely_accuracy(network, scores_at, labels))
