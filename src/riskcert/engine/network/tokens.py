"""Score a model of sequences on tokens that it is also given, and see that it cannot copy them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from riskcert.engine.network.bounded_loss import BoundedLoss
from riskcert.engine.network.calling import map_leaves, tensors_in
from riskcert.engine.network.inspection import nearly_equal
from riskcert.errors import InputError

IGNORED = -100  # a label that is not scored
# A row's inputs and labels, as a batch of one.
Row = tuple[Any, Any]


def causal_vocabulary(module: nn.Module) -> int | None:
    """Count the tokens of a module's Hugging Face model, if its logits are for each next position."""
    generators = [layer for layer in module.modules() if hasattr(type(layer), "generate")]
    configs = [
        vars(layer)["config"] for layer in generators if hasattr(vars(layer).get("config"), "model_type")
    ]
    if not configs or any(getattr(config, "is_encoder_decoder", False) for config in configs):
        return None
    return int(configs[0].get_text_config().vocab_size)


def with_decoder_inputs(module: nn.Module, inputs: Any, labels: Any) -> Any:
    """Give an encoder-decoder the labels one position late, as it would make them for itself."""
    if not (_needs_decoder_inputs(module, inputs) and are_tokens(labels)):
        return inputs
    prepare: Any = module.prepare_decoder_input_ids_from_labels
    return inputs | {"decoder_input_ids": prepare(labels=labels.clone())}


def require_no_copying(
    module: nn.Module, run: Callable[[Any, Any], torch.Tensor], sample: Sequence[Row], loss: BoundedLoss
) -> None:
    """Refuse a module or a loss under which a token could be read from the inputs where it is scored.

    `run` gives a row's logits. An input is taken to hold the labels if it does so in all the `sample` or,
    for a causal language model, at most of its positions.
    """
    inputs, labels = max(sample, key=lambda row: int((row[1] != IGNORED).sum()))
    is_seq2seq = hasattr(module, "prepare_decoder_input_ids_from_labels") and isinstance(inputs, dict)
    if is_seq2seq:  # the encoder's inputs are the question, whatever they hold
        delays = _delays([(row.get("decoder_input_ids"), targets) for row, targets in sample], 0.5)
        given = list(tensors_in(inputs.get("decoder_input_ids")))
    else:
        delays, given = _delays(sample, 0.5 if causal_vocabulary(module) else 1), list(tensors_in(inputs))
    if not (delays or _needs_decoder_inputs(module, inputs)):
        return
    logits = run(inputs, labels)
    if logits.ndim != 3 or logits.shape[1] < labels.shape[1]:
        return
    if 0 in delays.values():
        _require_next_tokens(loss, labels, logits.shape[-1])
    # The logits for a label come one position before it, if it is given with no delay.
    early = int(0 in delays.values())
    scored = [place for place in (labels[0] != IGNORED).nonzero()[:, 0].tolist() if place >= early]
    starts = {id(given[place]): delay for place, delay in delays.items()}

    def changed_from(cut: int) -> torch.Tensor:
        others = map_leaves(inputs, lambda t: _changed(t, cut + starts[id(t)]) if id(t) in starts else t)
        return run(others, _changed(labels, cut))

    for cut in {*scored[:1], *scored[len(scored) // 2 :][:1], *scored[-2:]}:
        prompt = logits.shape[1] - labels.shape[1]
        before, after = (found[:, : prompt + cut + 1 - early] for found in (logits, changed_from(cut)))
        if not nearly_equal(before, after, 1e-5):
            raise InputError(
                "The module's logits for a token change with that token or a later one, so it could copy "
                "its answers from its inputs. Give it a causal mask (is_decoder=True, for a BERT)."
            )


def _needs_decoder_inputs(module: nn.Module, inputs: Any) -> bool:
    return (
        isinstance(inputs, dict)
        and not inputs.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}
        and hasattr(module, "prepare_decoder_input_ids_from_labels")
    )


def are_tokens(tensor: Any) -> bool:
    return torch.is_tensor(tensor) and tensor.ndim == 2 and tensor.dtype in (torch.int32, torch.int64)


def _delays(sample: Sequence[Row], least_share: float) -> dict[int, int]:
    """Find the input tensors that hold the labels, by place, and whether they are one position late."""
    found = {}
    for place, tensors in enumerate(zip(*(tensors_in(inputs) for inputs, _ in sample), strict=True)):
        pairs = [(tensor, labels) for tensor, (_, labels) in zip(tensors, sample, strict=True)]
        if not all(are_tokens(tensor) and tensor.shape == labels.shape for tensor, labels in pairs):
            continue
        best = least_share
        for delay in (1, 0):
            given = torch.cat([tensor[0, delay:] for tensor, _ in pairs])
            due = torch.cat([labels[0, : labels.shape[1] - delay] for _, labels in pairs])
            given, due = given[due != IGNORED], due[due != IGNORED]
            if len(due.unique()) > 1 and (share := float((given == due).double().mean())) >= best:
                found[place], best = delay, share
    return found


def _changed(tokens: torch.Tensor, start: int) -> torch.Tensor:
    """Replace each token from `start` on by another that every vocabulary has."""
    is_kept = (torch.arange(tokens.shape[1]) < start) | (tokens == IGNORED)
    return tokens.where(is_kept, torch.where(tokens > 0, tokens - 1, 1).to(tokens.dtype))


def _require_next_tokens(loss: BoundedLoss, labels: torch.Tensor, classes: int) -> None:
    """Refuse a loss under which repeating each input token beats predicting the next."""

    def losses_of(answers: torch.Tensor) -> Any:
        return loss.of_rows(20 * (torch.arange(classes) == answers[..., None]).float(), labels)[0]

    for one, repeating, predicting in zip(
        loss.parts, losses_of(labels), losses_of(labels.roll(-1, 1)), strict=True
    ):
        if repeating < predicting:
            raise InputError(
                f"The labels are among the inputs, and the loss {one.name!r} scores each position against "
                "its own token, which the module could copy. Score it against the next: give the loss "
                "shift=True, as in riskcert.losses.token_error(shift=True)."
            )
