"""The verb `label`."""

from pathlib import Path
from typing import Any

import polars as pl

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Ids, InsecureNoise, Json, SourceOptions, flags_of, read_data
from riskcert.cli.output import carried_columns, image_paths, print_json, safe_csv, say, write_csv
from riskcert.data.readers.sources import read_inputs
from riskcert.methods.settings.private import PATE
from riskcert.workflows.runs.store import already_spent, require_other_file

# There is no student, so its settings have no flags.
_LabelFlags: Any = flags_of(PATE, queries=None, hold_out=None, threshold=None, per_class=True)


def label(
    data: Path,
    queries: Path,
    /,
    *,
    out: Path,
    method: _LabelFlags,
    source: SourceOptions = SourceOptions(),
    ids: Ids = None,
    features: str = "auto",
    image_size: int | None = None,
    device: str = "cpu",
    ledger: Path | None = None,
    seed: int | None = None,
    insecure_noise: InsecureNoise = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Label given rows by the noisy votes of teachers that are trained on private data. No model is saved.

    Args:
        data: The private, labelled data.
        queries: The rows to label. They are not protected.
        out: The CSV file to write. A refused query's label is empty.
        ids: A column of the queries to copy into the CSV. Repeat the option for several.
        features: As in `fit`.
        image_size: As in `fit`.
        device: As in `fit`.
        ledger: The data's ledger. The call is charged to it first, or refused.
        seed: Fixes which units each teacher gets.
    """
    reserve_file(out, [data, queries, source.schema, ledger, features], force=force)
    dataset = read_data(data, source)
    asked = read_inputs(queries, dataset.schema, dataset.layout)
    require_other_file(out, [*image_paths(dataset.inputs), *image_paths(asked)])
    carried = carried_columns(asked, ids or ())
    from riskcert.workflows.label import label  # torch is slow to import

    answers = label(
        dataset,
        asked,
        method,
        features=features,
        image_size=image_size,
        seed=seed,
        insecure_noise=insecure_noise,
        device=device,
        ledger=ledger,
        progress=True,
    )
    texts = ["" if answer is None else str(answer) for answer in answers.labels]
    with already_spent(answers.epsilon, answers.delta):
        write_csv(out, safe_csv([pl.Series("label", texts)], carried), force=force)
    if json:
        votes = answers.votes.model_dump(exclude={"own_teacher"})
        print_json({"epsilon": answers.epsilon, "delta": answers.delta, **votes, "out": out})
        return
    privacy = f"They are private with epsilon {answers.epsilon} and delta {answers.delta}."
    say(
        f"Answered {sum(map(bool, texts)):,} of {len(texts):,} rows, in {out}.",
        "The seed fixed the noise, so no privacy is claimed." if insecure_noise else privacy,
    )
    if (estimate := answers.votes.estimated_epsilon) is not None:
        say(
            f"A noisy, data-dependent estimate of epsilon is {estimate:.2f}. It may be too low, and is no "
            "guarantee."
        )
