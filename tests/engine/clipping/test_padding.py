"""A row's padding follows from its own length, so no unit's clipped gradient depends on another's."""

from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import riskcert as rc
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.network.calling import own_loss

LOSS, CLIP = nn.CrossEntropyLoss(reduction="none"), 1e-2
LENGTHS = (3, 5, 9, 10, 11, 17, 19, 26, 27)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Pooled(nn.Module):
    """It notes the shapes that it meets. Unless it `masks`, any padding changes what it gives."""

    widths: ClassVar = set()

    def __init__(self, masks, positions=100):
        super().__init__()
        self.words, self.places, self.head = nn.Embedding(50, 4), nn.Embedding(positions, 4), nn.Linear(4, 2)
        self.masks = masks

    def forward(self, input_ids, attention_mask=None):
        self.widths.add(input_ids.shape[1])
        values = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        mask = (input_ids > 0 if attention_mask is None else attention_mask)[..., None]
        return self.head((values * mask).sum(1) / mask.sum(1) if self.masks else values.mean(1))


def texts(labels=lambda ids: ids[0] % 2, masked=True):
    rows = [torch.randint(2, 50, (length,)) for length in LENGTHS]
    masks = [{"attention_mask": torch.ones_like(ids)} if masked else {} for ids in rows]
    return [{"input_ids": ids, "labels": labels(ids)} | mask for ids, mask in zip(rows, masks, strict=True)]


def flat(sums):
    return torch.cat([part.flatten() for part in sums.values()])


def clipper_of(model, loss, data, rows_each=1, **options):
    rows = Rows(data)
    load, starts = partial(rows.views, augment=None), np.arange(0, len(rows) + 1, rows_each)
    return Clipper(model, loss, rows.for_training(model), starts, load=load, **options)


@pytest.mark.filterwarnings("ignore:Padding changes")
@pytest.mark.parametrize("rows_each", [1, 3])
def test_each_unit_adds_what_it_would_alone_though_the_model_sees_the_padding(rows_each):
    """Padding to a batch's longest row, or by anything about the other rows, fails this."""
    model, rows = Pooled(masks=False), texts(masked=False)
    units = [rows[start : start + rows_each] for start in range(0, len(rows), rows_each)]
    alone = [flat(clipper_of(model, LOSS, u, rows_each, pad=0).sum(np.arange(1), CLIP)) for u in units]
    clipper = clipper_of(model, LOSS, rows, rows_each, pad=0)
    everyone = np.arange(len(units))
    for sample in (everyone, everyone[::2], *(np.delete(everyone, unit) for unit in everyone)):
        found = flat(clipper.sum(sample, CLIP))
        assert (found - sum(alone[unit] for unit in sample)).norm() < 1e-5 * CLIP
    unpadded = flat(clipper_of(model, LOSS, rows, rows_each).sum(everyone, CLIP))
    assert (unpadded - sum(alone)).norm() > 0.1 * CLIP


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("bert", "SequenceClassification", {}),
        ("roberta", "TokenClassification", {"pad_token_id": 1, "num_labels": 50}),
        ("gpt2", "CausalLM", {"pad_token_id": None}),
        ("gpt2", "SequenceClassification", {"pad_token_id": 1}),
        ("t5", "Seq2SeqLM", {"decoder_start_token_id": 0, "d_ff": 16, "num_decoder_layers": 1}),
    ],
)
def test_a_stock_transformers_rows_are_padded_unasked_to_no_effect(kind, task, options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, **sizes, **options)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()
    labels = {"SequenceClassification": lambda ids: ids[0] % 2, "Seq2SeqLM": lambda ids: ids[::2].clone()}
    rows, units = texts(labels.get(task, torch.clone)), np.arange(len(LENGTHS))
    padded, unpadded = (clipper_of(model, own_loss, rows, pad=pad) for pad in (None, False))
    assert (flat(padded.sum(units, CLIP)) - flat(unpadded.sum(units, CLIP))).norm() < 1e-3 * CLIP
    assert padded.path == "vmap"
    assert len(padded.padding.fills) == (2 if task == "SequenceClassification" else 3)


def widths_met(model, rows, **options):
    clipper = clipper_of(model, LOSS, rows, **options)
    clipper.sum(np.arange(1), CLIP)
    model.widths.clear()
    clipper.sum(np.arange(len(rows)), CLIP)
    return sorted(model.widths)


@pytest.mark.parametrize(
    ("masks", "masked", "pad", "widths"),
    [
        (True, True, None, [8, 12, 24, 32]),
        (True, False, 0, [8, 12, 24, 32]),
        (True, False, {"input_ids": 0}, [8, 12, 24, 32]),
        (True, True, False, list(LENGTHS)),
        (True, False, None, list(LENGTHS)),
        (False, True, None, list(LENGTHS)),  # the model ignores the mask
    ],
)
def test_when_rows_are_padded(masks, masked, pad, widths):
    assert widths_met(Pooled(masks), texts(masked=masked), pad=pad) == widths


def test_a_mask_is_known_by_its_place_among_the_arguments():
    rows = [(row["input_ids"], row["attention_mask"], row["labels"]) for row in texts()]
    assert widths_met(Pooled(masks=True), rows) == [8, 12, 24, 32]


def test_rows_that_their_owner_has_padded_are_left_alone():
    def filled(tensor):
        return functional.pad(tensor, (0, 29 - len(tensor))) if tensor.ndim else tensor

    rows = [{key: filled(tensor) for key, tensor in row.items()} for row in texts()]
    assert widths_met(Pooled(masks=True), rows) == [29]


def test_no_padding_runs_past_a_table_of_positions():
    assert widths_met(Pooled(masks=True, positions=27), texts()) == [8, 12, 24, 27]


def test_rows_are_not_padded_unasked_for_a_loss_that_would_count_the_padding():
    class Tagger(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids)

    def loss(scores, labels):
        return functional.cross_entropy(scores.mT, labels, reduction="none").mean(1)

    model, rows = Tagger(50, 50), texts(torch.clone)
    found, expected = (rc.clipped_gradient_sum(model, loss, rows, None, 9, pad=pad) for pad in (None, False))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "build",
    [partial(rc.PrivateLoop, noise_multiplier=9, delta=1e-3), rc.MeteredLoop],
    ids=["private", "metered"],
)
def test_both_loops_pad_and_warn_if_that_matters(build):
    model = Pooled(masks=False)
    with pytest.warns(rc.DataWarning, match="Padding changes"):
        loop = build(model, LOSS, texts(masked=False), steps=2, batch_size=9, pad=0)
    next(steps := iter(loop))
    model.widths.clear()
    next(steps)
    assert sorted(model.widths) == [8, 12, 24, 32]


@pytest.mark.parametrize(
    ("pad", "cause"),
    [
        (True, "padding token's id"),
        ("longest", "padding token's id"),
        ({"tokens": 0}, r"with a length are \['input_ids'"),
        (50, "fails on a padded row"),
    ],
)
def test_a_bad_pad_is_refused(pad, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.clipped_gradient_sum(Pooled(masks=True), LOSS, texts(), None, CLIP, pad=pad)


def test_a_large_model_is_probed_on_a_few_tokens_and_still_refused_if_it_mixes_rows(monkeypatch):
    class Mixing(Pooled):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids, attention_mask).cumsum(0)

    monkeypatch.setattr("riskcert.engine.clipping.inspection._COSTLY_ROW", 1)
    rows = texts()[::-1]
    assert widths_met(Pooled(masks=True), rows) == [8, 12, 24, 32]
    with pytest.raises(rc.InputError, match="depends on the other rows"):
        clipper_of(Mixing(masks=True), LOSS, rows)


def test_several_labels_for_a_whole_row_are_not_padded():
    def loss(logits, labels):
        return functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none").sum(1)

    model, rows = Pooled(masks=True), texts(lambda ids: ids[:2] % 2, masked=False)
    padded, plain = (rc.clipped_gradient_sum(model, loss, rows, None, CLIP, pad=pad) for pad in (0, False))
    torch.testing.assert_close(flat(padded), flat(plain))
