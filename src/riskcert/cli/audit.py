"""The verb `audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from riskcert.cli import flags
from riskcert.cli.destinations import reserve_folder
from riskcert.cli.methods import METHODS, method_command
from riskcert.cli.output import print_json, say
from riskcert.methods.settings.base import Method
from riskcert.workflows.runs.files import AUDIT, ROC
from riskcert.workflows.runs.store import require_other_files


@dataclass(frozen=True, kw_only=True)
class _AuditOptions(flags.DataOptions):
    """The options of every audit.

    Args:
        out: A folder for the findings and the ROC curves. It must not be published.
        shadows: How many shadow models to train. An even number.
        rates: The false-positive rates to report. By default 0.01 and 0.001, if there are enough non-members.
        canaries: For the one-run test of a private method's epsilon. By default up to 25,000.
        trials: Also train this many times with one canary, and as many times without it. For pate it is the
            only test, and 2,000 by default.
        confidence: Of the lower bound on epsilon, and of each interval.
        seed: Makes the audit repeatable.
    """

    out: Path | None = None
    shadows: int = 16
    rates: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None
    canaries: int | None = None
    trials: int | None = None


def audit_app() -> App:
    """Build the verb `audit`, with a command for each method."""
    app = App(name="audit", help="Attack a method on DATA, and test its epsilon. For the data's owner only.")
    for verb in METHODS:
        command = method_command(verb.settings, _audit, _AuditOptions)
        app.command(command, name=verb.settings.name, help=verb.audit_help)
    return app


def _audit(path: Path, method: Method, options: _AuditOptions, public: Path | None = None) -> int:
    if (out := options.out) is not None:
        reserve_folder(out, force=options.force, marker=AUDIT)
        require_other_files(out, [AUDIT, ROC], [path, public, options.schema])
    data = flags.read_data(path, options)
    from riskcert.auditing.audit import audit  # torch is slow to import

    sizes = flags.picked(options, "shadows", "rates", "canaries", "trials")
    findings = audit(data, method, public=public, **options.keywords(), **sizes)
    if out is not None:
        findings.save(out, force=options.force)
    if options.json:
        print_json(findings.to_dict() | {"out": out})
    elif out is None:
        say(f"{findings}\n\nAdd --out FOLDER to draw the ROC curves.")
    else:
        say(f"{findings}\n\nThe ROC curves are in {out / ROC}.")
    return 0 if findings else 1
