"""From a Dataset to the units that a network sees."""

from dataclasses import dataclass, replace
from typing import Self

from riskcert.data.dataset import Dataset, labels_under
from riskcert.data.encoding import Encoded, encode
from riskcert.data.schema import Schema
from riskcert.data.units import Indices, Units, fingerprint
from riskcert.engine.features import apply_features


@dataclass(frozen=True, eq=False)
class EncodedData:
    """A Dataset under a complete schema, which may be another Dataset's."""

    inputs: Encoded
    labels: Indices
    unit_of_row: Indices

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> Self:
        return cls(encode(data.inputs, schema), labels_under(data, schema.classes), data.unit_of_row)

    def fingerprint(self) -> str:
        return fingerprint(self.inputs, self.labels, self.unit_of_row)

    def units(self, features: str, rank: Indices | None = None) -> Units:
        """The units' features, with unit `u` in place `rank[u]`."""
        places = self.unit_of_row if rank is None else rank[self.unit_of_row]
        units = Units.arrange(self.inputs, self.labels, places)
        return replace(units, inputs=apply_features(features, units.inputs))
