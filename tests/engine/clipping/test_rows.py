"""Rows that are hashed in blocks get the hashes that stored runs hold, and stacked rows stay apart."""

import hashlib

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

from riskcert.engine.clipping.rows import Rows
from riskcert.engine.network.calling import tensors_in

X, Y = torch.randn(50, 700, 2, generator=torch.Generator().manual_seed(0)), torch.arange(50) % 3


class Doubled(Subset):
    def __getitem__(self, row):
        return 2 * super().__getitem__(row)[0], 1

    __getitems__ = None


def one_by_one(tensors):
    values = b"".join(sorted(tensor.double().numpy().tobytes() for tensor in tensors))
    return int.from_bytes(hashlib.blake2b(values, digest_size=8).digest(), "little")


@pytest.mark.parametrize(
    "data",
    [
        (X.mT, Y),
        (X.bfloat16(), None),
        ({"a": X, "b": X > 0, "empty": X[:, :0], "places": torch.arange(700)[None], "labels": Y}, None),
        (Subset(Subset(TensorDataset(X, -X, Y), range(49, 0, -1)), [7, -1, 3]), None),
        (Doubled(TensorDataset(X, Y), [4, 2]), None),
        ([{"ids": X[row, : row + 1], "label": 1} for row in range(5)], None),
    ],
)
def test_a_rows_hash_is_that_of_its_sorted_tensors(data):
    rows = Rows(*data)
    leaves = [rows.leaves(row) for row in range(len(rows))]
    assert rows.hashes().tolist() == list(map(one_by_one, leaves))
    assert rows.hashes(2).tolist() == list(map(one_by_one, leaves[:2]))
    assert rows.input_hashes().tolist() == [one_by_one(tensors_in(rows.blind(row)[0])) for row in leaves]


def test_rows_stay_apart_if_a_dataset_reuses_its_memory():
    buffer = torch.zeros(2)

    class Reusing(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, row):
            return buffer.fill_(row), 0

    ((_, (inputs, _)),) = Rows(Reusing()).batches(np.arange(3), 9)
    assert inputs[:, 0].tolist() == [0, 1, 2]
