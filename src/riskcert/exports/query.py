"""A linear or spline model as one SELECT, in the SQL that SQLite and PostgreSQL have in common."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence

from riskcert.errors import InputError
from riskcert.exports.fields import Category, Field
from riskcert.exports.formulas import CertifiedModel, answer_of, outputs_of
from riskcert.exports.terms import Term, Value, in_order, joined
from riskcert.models.dense import DenseStack
from riskcert.models.splines import SplineModel
from riskcert.report import wording

_MOST_COLUMNS = 1600  # of a row in PostgreSQL
_DIGITS = "0123456789"
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# PostgreSQL would take a choice between constants for a decimal, and not round its sums.
_OPERATIONS = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "greater": "({0} > {1})",
    "equal": "({0} = {1})",
    "or": "({0} OR {1})",
    "log": "ln({0})",
    "exp": "exp({0})",
    "abs": "abs({0})",
    "max": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
    "min": "CASE WHEN {0} < {1} THEN {0} ELSE {1} END",
    "where": "CAST(CASE WHEN {0} THEN {1} ELSE {2} END AS DOUBLE PRECISION)",
    "single": "({0} * 536870913.0 - ({0} * 536870913.0 - {0}))",  # Veltkamp's split, at 2^29 + 1
}
_HEADER = """\
-- A model certified by riskcert, for SQLite 3.35 or PostgreSQL 12 and later.
-- SHA-256 of certificate.json: {sha256}
{claims}
-- Each step adds a part of the formula. Those with 536870913 round to single precision, as riskcert does.
-- The answer is NULL for a row in which a number or a date cannot be read.
"""


class _Text(Term):
    """A term that only SQL has. Its operation is its own template."""


def query_of(model: CertifiedModel, table: str, ids: Sequence[str]) -> str:
    """Write a query that gives `predict`'s columns for each row of a table, and then the `ids`."""
    scorer = model.classifier.scorer
    is_linear = isinstance(scorer, DenseStack) and len(scorer.layers) == 1
    if not (model.reads_a_table and (is_linear or isinstance(scorer, SplineModel))):
        raise InputError(
            f"SQL is for the models linear and splines on a table, and this run has {model.name}"
            f"{'' if model.reads_a_table else ' on arrays'}. Use the format onnx."
        )
    assert isinstance(scorer, DenseStack | SplineModel)
    read: dict[Term, Term] = {}
    faults = [fault for field in model.fields for fault in _read(field, read)]
    answer = answer_of(outputs_of(model, scorer), model.classifier.decision)
    labels = " ".join(f"WHEN {place} THEN {_literal(label)}" for place, label in enumerate(model.labels))
    results: dict[str, Term] = {"prediction": _Text(f"CASE {{0}} {labels} END", (answer.place,))}
    results |= zip(
        (f"probability_{label}" for label in model.schema.classes), answer.probabilities, strict=True
    )
    if faults:
        is_unread = joined("or", faults)
        results = {
            name: _Text("CASE WHEN NOT {0} THEN {1} END", (is_unread, term)) for name, term in results.items()
        }
    results |= {f"input_{name}" if name in results else name: _cell(name) for name in ids}
    certificate = model.certificate
    claims = [
        *wording.doubts(certificate),
        f"{wording.heading(certificate)}: {wording.headline(certificate)}",
    ]
    comments = "\n".join(f"-- {claim.encode('unicode_escape').decode()}" for claim in claims)
    return _HEADER.format(sha256=model.sha256, claims=comments) + _select(results, read, table)


def _select(results: dict[str, Term], read: dict[Term, Term], table: str) -> str:
    """Lay terms out in steps. A term that is used twice becomes a column, so that it is computed once."""
    rebuilt: dict[Value, Term] = {term: term for term in in_order(read.values())}
    rebuilt.update(read.items())
    for term in in_order(results.values()):
        arguments = tuple(rebuilt.get(one, one) for one in term.arguments)
        rebuilt.setdefault(term, type(term)(term.operation, arguments))
    outputs = {name: rebuilt[term] for name, term in results.items()}
    terms = in_order(outputs.values())
    uses: Counter[Value] = Counter(outputs.values())
    for term in terms:
        for place, argument in enumerate(term.arguments):
            uses[argument] += _template(term).count(f"{{{place}}}")
    # For each term: its text, the columns that it reads, and the first step that can read it.
    texts: dict[Term, str] = {}
    needs: dict[Term, set[str]] = {}
    ready: dict[Term, int] = {}
    columns: dict[str, tuple[int, str]] = {}
    last_use: dict[str, int] = {}
    for term in terms:
        inner = [one for one in term.arguments if isinstance(one, Term)]
        text = _template(term).format(
            *(texts[a] if isinstance(a, Term) else repr(float(a)) for a in term.arguments)
        )
        step, names = (
            max((ready[one] for one in inner), default=0),
            set().union(*(needs[one] for one in inner)),
        )
        if uses[term] > 1 or not inner:
            last_use |= {name: max(step, last_use.get(name, 0)) for name in names}
            columns[name := f"v{len(columns) + 1}"] = (step, text)
            text, step, names = name, step + 1, {name}
        texts[term], ready[term], needs[term] = text, step, names
    final = max(ready.values())
    last_use |= {name: final for term in outputs.values() for name in needs[term]}
    source, steps = f"{_name(table)} AS source", []
    for step in range(final):
        kept = [name for name, (made, _) in columns.items() if made < step < last_use[name]]
        new = [f"{text} AS {name}" for name, (made, text) in columns.items() if made == step]
        if len(kept) + len(new) > _MOST_COLUMNS:
            raise InputError("This model has too many inputs for one row of a database. Use the format onnx.")
        listed = ",\n    ".join([", ".join(kept)] * bool(kept) + new)
        # A database would otherwise copy each column's formula into every place that uses it.
        steps.append(
            f"riskcert_step_{step + 1} AS MATERIALIZED (\n  SELECT\n    {listed}\n  FROM {source}\n)"
        )
        source = f"riskcert_step_{step + 1}"
    listed = ",\n  ".join(f"{texts[term]} AS {_name(name)}" for name, term in outputs.items())
    return f"WITH {', '.join(steps)}\nSELECT\n  {listed}\nFROM {source}\n"


def _template(term: Term) -> str:
    if isinstance(term, _Text):
        return term.operation
    if term.operation == "pick":
        choices = " ".join(f"WHEN {code} THEN {{{code + 1}}}" for code in range(len(term.arguments) - 1))
        return f"CAST(CASE {{0}} {choices} END AS DOUBLE PRECISION)"
    return _OPERATIONS[term.operation]


def _read(field: Field, read: dict[Term, Term]) -> list[Term]:
    """Say how to read a field's inputs from a cell of any type. Return any test for an unreadable cell."""
    cell = _cell(field.column.name)
    text = _Text("trim(coalesce(CAST({0} AS TEXT), ''))", (cell,))
    if isinstance(field, Category):
        read[field.code] = _code(field, text)
        return []
    text = _Text("lower({0})", (text,))
    read[field.is_empty] = is_empty = _Text(f"({{0}} IN ({_list(field.gap_words)}))", (text,))
    is_readable, read[field.value] = _days(text) if field.column.date else _number(text, cell)
    return [_Text("(NOT ({0} OR {1}))", (is_empty, is_readable))]


def _code(field: Category, text: Term) -> Term:
    spellings = field.spellings
    if len({(one.lower(), code) for one, code in spellings.items()}) == len(set(map(str.lower, spellings))):
        # Letter case means nothing here. SQLite lowers only ASCII.
        spellings = {one.translate(_ASCII_LOWER): code for one, code in spellings.items()}
        text = _Text("lower({0})", (text,))
    groups: dict[int, list[str]] = {code: [] for code in range(field.unknown + 1)}
    for spelling, code in spellings.items():
        groups[code].append(spelling)
    cases = "".join(
        f"\n      WHEN {{0}} IN ({_list(texts)}) THEN {code}"
        for code, texts in groups.items()
        if texts and code != field.unknown
    )
    return _Text(f"CASE{cases}\n      ELSE {field.unknown} END", (text,))


def _number(text: Term, cell: Term) -> tuple[Term, Term]:
    """Test for a plain number, since SQLite would read any other text as 0."""
    core = f"trim(ltrim({{0}}, '+-'), '{_DIGITS}')"
    is_number = _Text(
        f"(ltrim(ltrim({{0}}, '+-.'), '{_DIGITS}') <> ltrim({{0}}, '+-.') AND "
        f"({core} IN ('', '.') OR ltrim({core}, '.{_DIGITS}') IN ('e', 'e+', 'e-')))",
        (text,),
    )
    return is_number, _Text(
        "CASE WHEN {0} THEN CAST({1} AS DOUBLE PRECISION) ELSE 0.0 END", (is_number, cell)
    )


def _days(text: Term) -> tuple[Term, Term]:
    """Count days since 1970 from an ISO date and any time in UTC. The databases share no date function."""
    text = _Text("replace(replace(rtrim({0}, 'z'), '+00:00', ''), '+00', '')", (text,))
    is_date = _Text(
        "(substr({0}, 5, 1) || substr({0}, 8, 1) = '--' AND substr({0}, 6, 2) BETWEEN '01' AND '12' AND "
        f"substr({{0}}, 9, 2) BETWEEN '01' AND '31' AND ltrim(substr({{0}}, 1, 10), '-{_DIGITS}') = '' AND "
        "(length({0}) = 10 OR substr({0}, 14, 1) = ':' AND "
        f"ltrim(substr({{0}}, 12), ':.{_DIGITS}') = ''))",
        (text,),
    )

    def part(start: int, length: int, kind: str = "INTEGER") -> str:
        return f"CAST('0' || substr({{1}}, {start}, {length}) AS {kind})"

    # Years are counted from March, so that a leap day comes last. These divisions are of integers.
    months = f"(12 * {part(1, 4)} + {part(6, 2)} - 3)"
    years = f"({months} / 12)"
    days = (
        f"365 * {years} + {years} / 4 - {years} / 100 + {years} / 400 + "
        f"(153 * ({months} - 12 * {years}) + 2) / 5 + {part(9, 2)} - 719469"
    )
    hours, minutes, seconds = (part(*span, "DOUBLE PRECISION") for span in ((12, 2), (15, 2), (18, 12)))
    days += f" + ({hours} + {minutes} / 60 + {seconds} / 3600) / 24"
    return is_date, _Text(f"CASE WHEN {{0}} THEN {days} ELSE 0.0 END", (is_date, text))


def _cell(column: str) -> Term:
    # With no table's name before it, SQLite would take a column that is not there for a string.
    return _Text(f"source.{_in_template(_name(column))}")


def _name(name: str) -> str:
    if not name or "\0" in name:
        raise InputError(f"A database cannot have the name {name!r}. Give another.")
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    """Quote a text for a template. It means the same if a server takes backslashes for escapes."""
    if "\0" in text:
        raise InputError(f"A database cannot hold the text {text!r}. Use the format onnx.")
    quoted = text.replace("'", "''").replace("\\", r"' || substr('\\', 1, 1) || '")
    return _in_template(f"'{quoted}'")


def _list(texts: Iterable[str]) -> str:
    return ", ".join(map(_literal, texts))


def _in_template(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
