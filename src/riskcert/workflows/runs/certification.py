"""A certificate that can be shown and saved."""

from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.numpy

from riskcert.data.files import PathLike
from riskcert.models.classifier import Arrays
from riskcert.report.page import render_card, render_page
from riskcert.report.risk.model_card import Specification
from riskcert.report.summary import summarise
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.workings import WORKINGS
from riskcert.workflows.runs.files import CERTIFICATE, GRAPH, HASHED, REPORT, as_json
from riskcert.workflows.runs.store import already_spent, write_folder, writing


def replaced_files(folder: Path, certified: Collection[str]) -> set[str]:
    """Name the files that a certificate displaces when it is saved, if it is about the `certified` ones."""
    # An earlier fit's model must not stay beside another certificate. A user's own model file may.
    with writing(folder):
        is_fit = all((folder / name).exists() for name in HASHED)
    displaced = (*HASHED, GRAPH) if is_fit else (WORKINGS,)
    return {CERTIFICATE, REPORT, *(name for name in displaced if name not in certified)}


class Certification:
    """A certificate to show or save, as `certify` returns it.

    `print` gives the summary in plain words, and a notebook shows it as a card.

    Attributes:
        certificate: The claims, and the evidence that they follow from.
    """

    def __init__(self, certificate: Certificate, traces: Arrays | None = None) -> None:
        self._certificate, self._traces = certificate, traces

    @property
    def certificate(self) -> Certificate:
        """The claims, and the evidence that they follow from."""
        return self._certificate

    def save(self, run: PathLike, *, force: bool = False) -> None:
        """Write the run folder, whole or not at all. Unless the run is private, only its owner can read it.

        Args:
            run: The folder to write.
            force: Replace an earlier run in it.

        Raises:
            InputError: If the folder holds files that are not a run, holds a run and `force` is not set, or
                cannot be written. A private run also refuses any file that it would not replace.
        """
        contents = {**self._contents(), REPORT: render_page(self.certificate, self._specification()).encode()}
        replaced = replaced_files(Path(run), [file.name for file in self.certificate.files])
        epsilon, delta = self.certificate.epsilon, self.certificate.delta
        with already_spent(epsilon, delta):
            write_folder(Path(run), contents, force=force, secret=epsilon is None, replaced=replaced)

    def _specification(self) -> Specification | None:
        return None

    def _contents(self) -> Mapping[str, bytes]:
        traces = {} if self._traces is None else {WORKINGS: safetensors.numpy.save(self._traces)}
        return {CERTIFICATE: as_json(self.certificate), **traces}

    def __str__(self) -> str:
        return summarise(self.certificate)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.certificate!r}>"

    def _repr_html_(self) -> str:
        return render_card(self.certificate)
