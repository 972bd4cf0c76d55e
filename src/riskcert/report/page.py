"""report.html: one file that needs no network and runs no script."""

from riskcert.report import wording
from riskcert.theory.certificate import Certificate, saved_evidence
from riskcert.theory.routes import complexity_of


def render_page(certificate: Certificate) -> str:
    import jinja2  # only writing a run needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("riskcert.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    saved = saved_evidence(certificate)
    complexity = complexity_of(saved, certificate.evidence.budget)
    template = environment.get_template("report.html")
    return template.render(certificate=certificate, saved=saved, complexity=complexity, say=wording)
