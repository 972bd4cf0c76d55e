"""The example scripts run, at a tiny size and with no network."""

import runpy

import numpy as np
import polars as pl
import pytest
from examples import ROOT

import riskcert as rc


def run(script, *arguments, monkeypatch):
    monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("script", "runs", "needs"), [("own_loop.py", 3, "torch"), ("lightning_loop.py", 1, "lightning")]
)
@pytest.mark.slow
def test_a_loop_ends_in_a_certificate(script, runs, needs, monkeypatch, capsys, tmp_path):
    pytest.importorskip(needs)
    monkeypatch.chdir(tmp_path)
    run(script, "--steps", 4, monkeypatch=monkeypatch)
    assert capsys.readouterr().out.count("Certificate(status='certified'") == runs


@pytest.mark.slow
@pytest.mark.filterwarnings("error::riskcert.SpeedWarning")
@pytest.mark.parametrize("route", ["hold-out", "private", "metered"])
def test_a_stock_encoder_with_an_adapter_is_certified(route, monkeypatch, tmp_path):
    pytest.importorskip("peft")
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij"]
    BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(tmp_path)
    config = BertConfig(
        vocab_size=15, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    BertModel(config).save_pretrained(tmp_path)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words[5:], 6 + row % 3)) for row in range(150)]
    pl.DataFrame({"text": texts, "label": rng.integers(2, size=150)}).write_csv(tmp_path / "texts.csv")
    options = ("--route", route, "--model", tmp_path, "--out", tmp_path / "run")
    run("lora_text.py", tmp_path / "texts.csv", *options, monkeypatch=monkeypatch)
    found = rc.check(tmp_path / "run")
    assert (found.ok, found.certificate.epsilon) == (True, 3 if route == "private" else None)
