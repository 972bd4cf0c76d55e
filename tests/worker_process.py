"""One of the two processes of test_scale.py: python worker_process.py JOB FOLDER."""

import itertools
import json
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import TensorDataset, random_split

import riskcert as rc
from riskcert.methods.private.steps import PrivateSteps
from riskcert.randomness import Stream

RANK = int(os.environ.get("RANK", 0))


def gradients(width, *, distributed, seed, scale=1.0):
    """Batches of about two units, so that one process, or both, often has none."""
    torch.manual_seed(0)
    x = scale * torch.randn(40, width)
    torch.manual_seed(RANK)
    model = torch.nn.Linear(width, 1, bias=False)
    settings = {"epsilon": 5, "delta": 1e-3, "epochs": 1, "batch_size": 2, "clip": 3, "seed": seed}
    loop = rc.PrivateLoop(
        model,
        lambda outputs, _: outputs[:, 0] ** 2,
        x,
        None,
        insecure_noise=True,
        distributed=distributed,
        **settings,
    )
    return [model.weight.grad[0].tolist() for _ in loop], loop.noise_multiplier


def without_noise(*, distributed):
    fill, Stream.fill_normal = Stream.fill_normal, lambda self, out, deviation: out.fill(0)
    try:
        return gradients(4, distributed=distributed, seed=1)[0]
    finally:
        Stream.fill_normal = fill


def observed(checkpoint, *, distributed):
    """Each step's statistics and clip, over a loop that is resumed and then followed by another."""
    torch.manual_seed(0)
    x, model, seen = 3 * torch.randn(40, 4), torch.nn.Linear(4, 1), []
    settings = {"noise_multiplier": 0.1, "delta": 1e-3, "steps": 8, "batch_size": 3, "seed": 0}
    settings |= {"clip": "auto", "stats": True, "insecure_noise": True, "distributed": distributed}
    for steps, file in ((4, checkpoint), (None, checkpoint), (None, None)):
        loop = rc.PrivateLoop(model, lambda outputs, _: outputs[:, 0] ** 2, x, checkpoint=file, **settings)
        seen += [[*loop.stats, loop.clip, loop.delta] for _ in itertools.islice(loop, steps)]
    return seen


def fit(checkpoint, *, distributed):
    torch.manual_seed(0)
    data = rc.Dataset.from_arrays(x := torch.randn(500, 3), x[:, 0] > 0, classes=[False, True])
    return rc.fit(
        data, rc.DPSGD(epsilon=3, delta=1e-4, epochs=15), checkpoint=checkpoint, distributed=distributed
    )


def with_splits(training_seed, held_out_seed):
    """Certify a model that each process has moved in its own way, or give the refusal."""
    torch.manual_seed(0)
    data, model = TensorDataset(x := torch.randn(600, 3), (x[:, 0] > 0).long()), torch.nn.Linear(3, 2)
    training, rest = random_split(data, [300, 300], torch.Generator().manual_seed(training_seed))
    held_out = random_split(rest, [200, 100], torch.Generator().manual_seed(held_out_seed))[0]
    settings = {"noise_multiplier": 2, "delta": 1e-4, "steps": 2, "batch_size": 50, "distributed": True}
    optimiser = torch.optim.SGD(model.parameters(), 5, maximize=RANK == 1)
    try:
        loop = rc.PrivateLoop(model, torch.nn.CrossEntropyLoss(reduction="none"), training, **settings)
        for _ in loop:
            optimiser.step()
        result = loop.certify(held_out)
    except rc.InputError as error:
        return str(error)
    return result.certificate.error_bound, result.predict(x).tolist()


def main(job, folder):
    if job == "splits":
        found = [with_splits(*seeds) for seeds in ((RANK, 0), (0, RANK), (0, 0))]
        (folder / f"{RANK}.json").write_text(json.dumps(found))
        return
    if job == "observed":
        (folder / f"{RANK}.json").write_text(json.dumps(observed(folder / "steps", distributed=True)))
        return
    if job == "gradients":
        found = without_noise(distributed=True), gradients(2000, distributed=True, seed=2, scale=0)
        try:
            gradients(4 + RANK, distributed=True, seed=1)
        except rc.InputError as error:
            (folder / f"{RANK}.json").write_text(json.dumps([*found, str(error)]))
        return
    take = PrivateSteps.take

    def dying(steps):
        if int(job[-1]) == RANK and steps.charged == 70:
            os._exit(9)
        take(steps)

    PrivateSteps.take = dying
    fit(folder / "checkpoint", distributed=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
