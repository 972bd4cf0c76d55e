"""Private steps on rows of different lengths, recurrent layers and a ResNet, beside plain steps and Opacus's.

    OMP_NUM_THREADS=1 python benchmarks/fine_tuning.py [--only TEXT] [--rounds 3]

It prints the median CPU seconds of a step on all the rows, with secure noise, and of building the loop. The
contenders take turns, and the others get the rows padded to the longest. It downloads two small models.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import opacus
import peft
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import riskcert as rc

Step = Callable[[], None]
Row = dict[str, torch.Tensor]


class Work(NamedTuple):
    """A model that gives its own loss, its rows, and the model for Opacus if that must be another."""

    build: Callable[[], nn.Module]
    rows: Callable[[], list[Row]]
    pad: int | None = None
    for_opacus: Callable[[], nn.Module] | None = None
    has_opacus: bool = True


class Pooled(nn.Module):
    """Embeddings, any recurrent layer, the mean over a row's own tokens, and a head."""

    def __init__(self, vocabulary: int, recurrent: Callable[..., nn.Module] | None = None) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(vocabulary, 64, padding_idx=0), nn.Linear(64, 2)
        self.recurrent = recurrent and recurrent(64, 64, batch_first=True)

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> Row:
        values, mask = self.words(input_ids), (input_ids > 0)[..., None]
        values = self.recurrent(values)[0] if self.recurrent else values
        return {"loss": nn.functional.cross_entropy(self.head((values * mask).sum(1) / mask.sum(1)), labels)}


def with_lora(name: str, task: str) -> nn.Module:
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(name)
    return peft.get_peft_model(model, peft.LoraConfig(r=8)).train()


def resnet() -> nn.Module:
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=10)).eval()


def texts(count: int, shortest: int, longest: int, *, masked: bool, next_tokens: bool = False) -> list[Row]:
    ids = [torch.randint(1, 5000, (length,)) for length in torch.randint(shortest, longest + 1, (count,))]
    rows = [{"input_ids": row, "labels": row if next_tokens else row[0] % 2} for row in ids]
    return [row | {"attention_mask": torch.ones_like(row["input_ids"])} for row in rows] if masked else rows


def images() -> list[Row]:
    return [{"pixel_values": torch.randn(3, 64, 64), "labels": torch.tensor(row % 10)} for row in range(16)]


def recurrent(kind: str, shortest: int) -> Work:
    stock, theirs = getattr(nn, kind), getattr(opacus.layers, f"DP{kind}")
    rows = partial(texts, 300, shortest, 40, masked=False)
    return Work(
        partial(Pooled, 5000, stock), rows, 0 if shortest < 40 else None, partial(Pooled, 5000, theirs)
    )


WORK = {
    "MiniLM with LoRA, 48 rows of 20 to 80 tokens": Work(
        partial(with_lora, "sentence-transformers/all-MiniLM-L6-v2", "SequenceClassification"),
        partial(texts, 48, 20, 80, masked=True),
    ),
    "distilgpt2 with LoRA, 16 rows of 20 to 96 tokens": Work(
        partial(with_lora, "distilbert/distilgpt2", "CausalLM"),
        partial(texts, 16, 20, 96, masked=True, next_tokens=True),
    ),
    "Embedding and pooling, 64 rows of 30 to 256 tokens": Work(
        partial(Pooled, 10_000), partial(texts, 64, 30, 256, masked=False), 0
    ),
    "LSTM, 300 rows of 40 tokens": recurrent("LSTM", 40),
    "LSTM, 300 rows of 10 to 40 tokens": recurrent("LSTM", 10),
    "GRU, 300 rows of 40 tokens": recurrent("GRU", 40),
    "GRU, 300 rows of 10 to 40 tokens": recurrent("GRU", 10),
    # Opacus has no rule for BatchNorm.
    "ResNet-50 in evaluation mode, 16 images of side 64": Work(resnet, images, has_opacus=False),
}


def collated(rows: list[Row]) -> Row:
    def column(key: str) -> torch.Tensor:
        values = [row[key] for row in rows]
        fill = -100 if key == "labels" else 0
        return pad_sequence(values, True, fill) if values[0].ndim else torch.stack(values)

    return {key: column(key) for key in rows[0]}


def usual_step(model: nn.Module, optimiser: Any, rows: list[Row]) -> Step:
    def step() -> None:
        optimiser.zero_grad()
        model(**collated(rows))["loss"].backward()
        optimiser.step()

    return step


def sgd(model: nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 1e-6)


def opacus_step(work: Work, rows: list[Row]) -> Step:
    model = opacus.GradSampleModule((work.for_opacus or work.build)())
    settings = {"noise_multiplier": 1, "max_grad_norm": 1, "expected_batch_size": len(rows)}
    return usual_step(model, opacus.optimizers.DPOptimizer(sgd(model), **settings), rows)


def private_loop(work: Work, model: nn.Module, rows: list[Row]) -> rc.PrivateLoop:
    budget = {"noise_multiplier": 30, "delta": 1e-5, "steps": 1000, "batch_size": len(rows)}
    return rc.PrivateLoop(model, None, rows, **budget, pad=work.pad, pretrained=True)


def seconds(step: Step) -> float:
    started, count = time.process_time(), 0
    while (taken := time.process_time() - started) < 0.2:
        step()
        count += 1
    return taken / count


def compare(work: Work, rounds: int) -> list[str]:
    torch.manual_seed(0)
    rows, plain, model = work.rows(), work.build(), work.build()
    started = time.process_time()
    loop = private_loop(work, model, rows)
    building, turns, optimiser = time.process_time() - started, iter(loop), sgd(model)
    steps = {"plain": usual_step(plain, sgd(plain), rows), "ours": lambda: next(turns) and optimiser.step()}
    steps |= {"Opacus": opacus_step(work, rows)} if work.has_opacus else {}
    times = [{name: seconds(step) for name, step in steps.items()} for _ in range(1 + rounds)][1:]
    median = {name: statistics.median(each[name] for each in times) for name in steps}
    cells = [f"{median[name]:.3f}" if name in median else "-" for name in ("plain", "Opacus", "ours")]
    return [*cells, f"{median['ours'] / median['plain']:.2f}", f"{building:.1f}", loop.path]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the work whose name contains this text")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{processor}, {torch.get_num_threads()} thread(s), torch {torch.__version__}\n")
    print(f"| Work | Plain | Opacus | riskcert | Plain steps | Building | Path |\n|{'---|' * 7}")
    for name in (name for name in WORK if options.only in name):
        print(f"| {name} | {' | '.join(compare(WORK[name], options.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
