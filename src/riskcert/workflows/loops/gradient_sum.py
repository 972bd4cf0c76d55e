"""The clipped sum of a user's gradients with no noise, for tests or a mechanism of their own."""

from functools import partial
from typing import Any

import numpy as np
from torch import nn

from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import Examples, Loss
from riskcert.engine.clipping.padding import Pad
from riskcert.engine.clipping.rows import Rows, is_by_row
from riskcert.engine.network.network import Tensors
from riskcert.methods.settings.private import MEMORY_LIMIT, require_clip


def clipped_gradient_sum(
    model: nn.Module, loss_fn: Loss, inputs: Any, targets: Any, clip: float, *, pad: Pad = None
) -> Tensors:
    """Sum the rows' gradients, each scaled to a norm of at most `clip`. No noise is added.

    A gradient that is not finite counts as zero. The model, and its `.grad`s, are left as they are.

    Args:
        model: Any module, in the mode that it is in.
        loss_fn: `loss_fn(outputs, targets)` gives one loss for each row.
        inputs: A tensor with the rows on its first axis, or a dict or tuple of such tensors. Or a list or a
            map-style Dataset of rows, which may differ in length.
        targets: The same as tensors, or None.
        clip: The largest norm that a row's gradient may have.
        pad: As in `PrivateLoop`.

    Returns:
        A tensor for each parameter that requires a gradient, by name, in float32 or wider.

    Raises:
        InputError: If `clip` is out of range, or the rows' gradients cannot be clipped one by one.

    Examples:
        >>> model, x = nn.Linear(2, 1, bias=False), np.array([[3, 4]], np.float32)
        >>> clipped_gradient_sum(model, lambda outputs, _: outputs[:, 0], x, None, clip=1.0)
        {'weight': tensor([[0.6000, 0.8000]])}
    """
    clip, rows = require_clip(clip), Rows(inputs, targets) if is_by_row(inputs, targets) else None
    examples = Examples.of(inputs, targets) if rows is None else rows.for_training(model)
    starts = np.arange(len(examples if rows is None else rows) + 1)
    load = None if rows is None else partial(rows.views, augment=None)
    clipper = Clipper(model, loss_fn, examples, starts, load=load, pad=pad, memory_limit=MEMORY_LIMIT)
    return clipper.sum(starts[:-1], clip)
