"""Language models are certified as they are, and their runs leave out the pretrained weights."""

import pytest
import safetensors.torch
import torch
from torch import nn

import riskcert as rc

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

RANDOM = torch.Generator().manual_seed(0)
TEXTS = [torch.randint(1, 50, (6 + row % 2,), generator=RANDOM) for row in range(60)]
CAUSAL = [{"input_ids": text, "labels": text.where(torch.arange(len(text)) > 1, -100)} for text in TEXTS]
PAIRS = [{"input_ids": text, "labels": TEXTS[row - 1][:4]} for row, text in enumerate(TEXTS)]
BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def gpt():
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=8, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config)


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    return transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=50, decoder_start_token_id=0, **sizes)
    )


def certified(model, rows):
    loop = rc.MeteredLoop(model, None, rows, meter=1, steps=1, batch_size=4, seed=0)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in loop:
        optimiser.step()
    return loop.certify(loss=[rc.losses.log_loss(30), rc.losses.token_error()])


@pytest.mark.filterwarnings("ignore::riskcert.SpeedWarning")
@pytest.mark.parametrize(("build", "rows"), [(gpt, CAUSAL), (t5, PAIRS)])
def test_the_certified_log_loss_is_the_models_own(build, rows, tmp_path):
    torch.manual_seed(0)
    result = certified(model := build(), rows)
    own = [model.eval()(**{key: value[None] for key, value in row.items()}).loss.item() for row in rows]
    assert result.certificate.claims.measured_error == pytest.approx(sum(own) / len(own), abs=1e-4)
    result.save(tmp_path)
    assert rc.load(tmp_path, model=build()).schema.inputs.fields


def test_a_language_model_with_no_causal_mask_is_refused():
    def bert(**options):
        return transformers.BertLMHeadModel(transformers.BertConfig(vocab_size=50, **BERT, **options))

    torch.manual_seed(0)
    assert (
        rc.certify(CAUSAL, bert(is_decoder=True), loss=rc.losses.token_error()).certificate.error_bound > 0.9
    )
    with pytest.raises(rc.InputError, match="causal mask"):
        rc.certify(CAUSAL, bert(), loss=rc.losses.token_error())


def test_a_decoder_that_is_given_its_labels_on_time_is_refused():
    rows = [row | {"decoder_input_ids": row["labels"]} for row in PAIRS]
    with pytest.raises(rc.InputError, match="could copy"):
        rc.certify(rows, t5(), loss=rc.losses.token_error())


class Copier(nn.Embedding):
    """At each position, it answers with the token that is `ahead` positions later."""

    def __init__(self, ahead):
        super().__init__(50, 50, _weight=torch.eye(50))
        self.ahead = ahead

    def forward(self, tokens):
        return super().forward(tokens.roll(-self.ahead, 1))


class CopyingDecoder(Copier):
    def prepare_decoder_input_ids_from_labels(self, labels):
        return labels.roll(1, 1)

    def forward(self, input_ids, decoder_input_ids):
        return super().forward(decoder_input_ids)


@pytest.mark.parametrize(
    ("model", "rows", "loss"),
    [
        (Copier(0), [(text, text) for text in TEXTS], rc.losses.token_error()),
        (Copier(0), [(text, text) for text in TEXTS], lambda out, y: (out.argmax(-1) != y).float().mean(1)),
        (Copier(1), [(text, text) for text in TEXTS], rc.losses.token_error(shift=True)),
        (Copier(1), [(text[:-1], text[1:]) for text in TEXTS], rc.losses.token_error()),
        (CopyingDecoder(1), PAIRS, rc.losses.token_error()),
    ],
)
def test_a_model_that_copies_its_labels_is_refused(model, rows, loss):
    with pytest.raises(rc.InputError, match="could copy"):
        rc.certify(rows, model, loss=loss)


def test_labels_that_are_shifted_already_are_not_shifted_again():
    rows = [(text[:-1], text[1:]) for text in TEXTS]
    repeats = sum((inputs == labels).double().mean().item() for inputs, labels in rows) / len(rows)
    claims = rc.certify(rows, Copier(0), loss=rc.losses.token_error()).certificate.claims
    assert claims.measured_error == pytest.approx(1 - repeats)


@pytest.mark.filterwarnings("ignore::riskcert.SpeedWarning")
def test_a_run_leaves_out_only_the_frozen_weights_that_the_pretrained_files_hold(tmp_path):
    def build(source="base"):
        model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / source).requires_grad_(False)
        model.transformer.ln_f.requires_grad_()
        nn.init.normal_(model.transformer.wpe.weight)  # frozen, and another draw each time
        return model

    torch.manual_seed(0)
    for source in ("base", "other"):
        gpt().save_pretrained(tmp_path / source)
    (model := build()).transformer.h[0].mlp.c_fc.weight[3, 3] += 0.001
    certified(model, CAUSAL).save(run := tmp_path / "run")
    stored = safetensors.torch.load_file(run / "weights.safetensors")
    matrices = {name for name, tensor in stored.items() if tensor.ndim > 1}
    assert matrices == {"transformer.wpe.weight", "transformer.h.0.mlp.c_fc.weight"}
    expected = model.eval()(TEXTS[0][None]).logits.detach().numpy()
    assert rc.load(run, model=build()).predict(CAUSAL[:1]) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(rc.InputError, match="holds only a hash"):
        rc.load(run, model=build("other"))


def test_a_label_to_stop_does_not_hide_that_the_others_are_the_inputs():
    rows = [(text, torch.cat([text[:-1], torch.zeros(1, dtype=torch.long)])) for text in TEXTS]
    with pytest.raises(rc.InputError, match="could copy"):
        rc.certify(rows, gpt(), loss=rc.losses.token_error())


class Tagger(nn.Module):
    """It tags each token by its parity, and holds a causal language model."""

    def __init__(self):
        super().__init__()
        self.unused = gpt()

    def forward(self, input_ids):
        return nn.functional.one_hot(input_ids % 2, 2).float()


def test_another_head_on_a_causal_model_is_not_shifted():
    rows = [{"input_ids": text, "labels": text % 2} for text in TEXTS]
    assert rc.certify(rows, Tagger(), loss=rc.losses.token_error()).certificate.claims.measured_error == 0


@pytest.mark.filterwarnings("ignore::riskcert.SpeedWarning")
def test_a_learnt_prompt_is_left_out_of_the_loss():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(gpt(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    measured = certified(model, CAUSAL).certificate.claims.measured_error
    own = [model.eval()(**{key: value[None] for key, value in row.items()}).loss.item() for row in CAUSAL]
    assert measured == pytest.approx(sum(own) / len(own), abs=1e-4)
