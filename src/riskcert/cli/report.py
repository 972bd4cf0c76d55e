"""The verb `report`."""

from pathlib import Path

from riskcert.cli.flags import CardFile, Force, Json
from riskcert.cli.output import print_json, say
from riskcert.errors import InputError
from riskcert.report.page import render_comparison, render_page
from riskcert.theory.certificate.errata import errata_of
from riskcert.workflows.check import examine
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.files import CERTIFICATE, REPORT
from riskcert.workflows.runs.odds import specification_of
from riskcert.workflows.runs.store import keep_to_owner, require_other_file, write_file


def report(
    *runs: Path, out: Path | None = None, card: CardFile = None, force: Force = False, json: Json = False
) -> int:
    """Draw a run's report again from its certificate, or set several runs side by side.

    Args:
        runs: Run folders. If one fails its check, nothing is written and the exit status is 1.
        out: The HTML file to write. By default the run's own report.html or, for several, comparison.html.
    """
    if not runs:
        raise InputError("There is no run to report on. Name one or more run folders.")
    if card is not None and len(runs) > 1:
        raise InputError("A model card is for one run. Name only that one, or leave out --card.")
    certificates, faults, files = zip(*map(examine, runs), strict=True)
    certified = list(zip(runs, certificates, strict=True))
    if problems := [f"{run}: {text}" for run, texts in zip(runs, faults, strict=True) for text in texts]:
        if json:
            print_json({"doubts": None, "ok": False, "problems": problems, "out": None})
        else:
            say("FAILED. No report was written.", *problems, sep="\n- ")
        return 1
    if len(runs) == 1:
        text = render_page(certificates[0], files[0] and specification_of(files[0]), card_of(card))
    else:
        # A folder's whole path is not for the board to see, unless two have one name.
        names = [run.resolve().name for run in runs]
        names = names if len(set(names)) == len(runs) else list(map(str, runs))
        text = render_comparison(list(zip(names, certificates, strict=True)))
    page = text.encode(errors="replace")
    out = out or (runs[0] / REPORT if len(runs) == 1 else Path("comparison.html"))
    hashed = (run / Path(file.name).name for run, certificate in certified for file in certificate.files)
    require_other_file(out, [card, *(run / CERTIFICATE for run in runs), *hashed])
    secret = any(certificate.epsilon is None for certificate in certificates)
    if not (out.is_file() and out.read_bytes() == page):
        write_file(out, page, force=force, secret=secret)
    elif secret:
        keep_to_owner(out)
    doubts = [f"{run}: {doubt}" for run, certificate in certified for doubt in certificate.doubts]
    warnings = [text for certificate in certificates for text in errata_of(certificate.evidence)]
    if json:
        print_json({"doubts": doubts, "ok": True, "problems": [], "warnings": warnings, "out": out})
    else:
        if doubts:
            say("In doubt. The report opens with why its claims may be void.", *doubts, sep="\n- ")
        say(f"The report is in {out}.")
    return 0
