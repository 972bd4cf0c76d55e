"""The guarantee that a private run states is that of the mechanism which ran."""

import dataclasses
import json
import re

import numpy as np
import pytest
import safetensors.numpy
import torch
from examples import bars, edit_certificate, noisy_halfspace, saved_route, write_patients
from modules import stack
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.data.encoding import missing_places
from riskcert.data.units import Units
from riskcert.engine.clipping.clipper import Clipper
from riskcert.methods import counting
from riskcert.methods.private import dp_sgd, recalibration, releasing, standardising
from riskcert.methods.private import steps as private_steps
from riskcert.methods.private.dp_sgd import standardise
from riskcert.randomness import Stream
from riskcert.theory.privacy.guarantee import GaussianSteps


def quick(**settings):
    return rc.DPSGD(**{"epsilon": 2, "delta": 1e-5, "epochs": 4} | settings)


@pytest.fixture(scope="module")
def big_study(tmp_path_factory, study):
    return rc.read(write_patients(tmp_path_factory.mktemp("big") / "patients.csv", rows=4000), schema=study)


@pytest.fixture(scope="module")
def published(big_study):
    return rc.fit(big_study, quick())


def test_a_private_run_learns_checks_and_predicts(published, big_study, tmp_path):
    certificate = published.certificate
    assert (certificate.epsilon, certificate.delta, certificate.units) == (2, 1e-5, 1200)
    assert certificate.error_bound < 0.2
    published.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", big_study)
    assert (rc.load(tmp_path / "run").predict(big_study) == published.predict(big_study)).all()


@pytest.mark.parametrize("hold_out", [0, 0.3])
def test_what_ran_is_what_is_charged(big_study, monkeypatch, hold_out):
    calls, counts, noisy_mean = [], [], private_steps.noisy_mean

    def spy(clipper, clip, noise, rate, stream, processes, drawn):
        calls.append((clipper.units, noise, rate, drawn.noise.numpy().tobytes(), len(drawn.units)))
        return noisy_mean(clipper, clip, noise, rate, stream, drawn=drawn)

    monkeypatch.setattr(private_steps, "noisy_mean", spy)
    monkeypatch.setattr(counting, "geometric_noise", lambda epsilon, stream: counts.append(epsilon) or 0)
    evidence = rc.fit(big_study, quick(hold_out=hold_out)).certificate.evidence
    (route,), training = evidence.routes, evidence.privacy.training
    centring, _, descent = training.mechanisms
    assert (centring.steps, centring.sample_rate) == (2, 1)
    assert {call[:3] for call in calls} == {
        (4000 * (1 - hold_out), descent.noise_multiplier, descent.sample_rate)
    }
    assert len({call[3] for call in calls}) == len(calls) == descent.steps
    assert np.mean([call[4] / call[0] for call in calls]) == pytest.approx(descent.sample_rate, rel=0.1)
    assert counts == [route.overall.epsilon, *([route.by_class.epsilon] * 4 if hold_out else [])]
    assert 1.99 < max(part.epsilon(1e-5) for part in evidence.spending()) <= 2


def test_held_out_people_are_never_trained_on(monkeypatch):
    people = np.repeat(np.arange(100), 3)
    data = rc.Dataset.from_arrays(people[:, None] * 1.0, people % 2, units=people, classes=[0, 1])
    trained, counted, total, sample = set(), [], Clipper.sum, counting.Answers.mistakes

    def spy_on_sum(self, units, *others):
        assert set(self._parts._sizes) == {3}
        trained.update(self._examples.tensors[0].flatten().tolist())
        return total(self, units, *others)

    def spy_on_count(answers, stream):
        counted.extend(np.unique(answers.units.inputs))
        return sample(answers, stream)

    monkeypatch.setattr(Clipper, "sum", spy_on_sum)
    monkeypatch.setattr(counting.Answers, "mistakes", spy_on_count)
    certificate = rc.fit(data, quick(epochs=1)).certificate
    assert (len(trained), len(counted), len(trained | set(counted)), certificate.units) == (70, 30, 100, 30)
    assert certificate.evidence.privacy.training.unit == "unit id"


def test_a_person_with_many_rows_adds_one_random_row_to_the_counts():
    units = Units.arrange(np.arange(12), np.zeros(12, int), np.repeat([0, 1, 2], [1, 10, 1]))
    stream = Stream.from_seed(0)
    picks = np.array([units.random_rows(stream.uniform(3)) for _ in range(300)])
    assert [set(column) for column in picks.T] == [{0}, set(range(1, 11)), {11}]


def strip(value):
    """All but the noisy counts, what follows from them, and the hashes of the weights."""
    if isinstance(value, dict):
        return {
            k: strip(v) for k, v in value.items() if k not in ("mistakes", "successes", "claims", "files")
        }
    return [strip(v) for v in value] if isinstance(value, list) else value


def test_the_files_and_the_progress_hold_no_seed_hash_or_exact_statistic(tmp_path, study, capsys):
    """Two data sets that share only their form give the same files and output, but for noisy values."""
    seen = []
    for seed, copies in ((1, 1), (2, 5)):
        header, *lines = write_patients(tmp_path / "p.csv", seed=seed).read_text().splitlines()
        if seed == 2:  # much that a run which is not private would warn of
            lines = [
                f"999,south,,{line.rsplit(',')[-1]}" if k % 3 == 0 else line for k, line in enumerate(lines)
            ]
        rows = [f"{k},{line}" for k, line in enumerate(lines) for _ in range(1 + k % copies)]
        (tmp_path / "p.csv").write_text("\n".join([f"who,{header}", *rows]))
        run = tmp_path / "run"
        options = f"--schema {study} --unit who --epsilon 1 --delta 1e-4 --epochs 1 --standardise --force"
        assert main(["fit", "dp-sgd", str(tmp_path / "p.csv"), "--out", str(run), *options.split()]) == 0
        certificate, model = (json.loads((run / n).read_text()) for n in ("certificate.json", "model.json"))
        assert len(model.pop("centre")) == len(model.pop("spread"))
        assert list(safetensors.numpy.load_file(run / "workings.safetensors")) == ["probe_scores"]
        output = capsys.readouterr()
        everything = "".join(path.read_bytes().decode("latin-1") for path in run.iterdir()) + output.out
        assert set(re.findall("[0-9a-f]{32,}", everything)) == {f["sha256"] for f in certificate["files"]}
        seen.append((strip(certificate), model, output.err, sorted(path.name for path in run.iterdir())))
    assert seen[0] == seen[1]


def test_the_published_counts_have_noise(halfspace, monkeypatch):
    monkeypatch.setattr(counting, "geometric_noise", lambda epsilon, stream: 1000)
    (route,) = rc.fit(halfspace, quick(epochs=1)).certificate.evidence.routes
    assert min(route.overall.mistakes, *route.by_class.mistakes, *route.by_class.successes) >= 1000


def test_the_noise_owes_nothing_to_torchs_seed(halfspace):
    def probabilities(**options):
        torch.manual_seed(0)
        return rc.fit(halfspace, quick(epochs=1), **options).predict_proba(halfspace)

    assert not np.allclose(probabilities(), probabilities())
    assert not np.allclose(probabilities(seed=1), probabilities(seed=1))
    assert np.array_equal(*(probabilities(seed=1, insecure_noise=True) for _ in range(2)))


def test_a_seed_fixes_the_split_and_the_start_and_the_run_stays_private(halfspace, monkeypatch, tmp_path):
    seen, train = [], dp_sgd.GradientTrainer.train

    def recorded(trainer, units, inputs):
        seen.append((units.inputs.tobytes(), inputs.network.start.numpy().tobytes(), inputs.stream.key))
        return train(trainer, units, inputs)

    monkeypatch.setattr(dp_sgd.GradientTrainer, "train", recorded)
    fitted = rc.CertifiedClassifier(quick(epochs=1), model="mlp", classes=[0, 1], random_state=7)
    results = [fitted.fit(halfspace.inputs, halfspace.labels).result_]
    results += [rc.fit(halfspace, quick(epochs=1), model="mlp", seed=seed) for seed in (7, 8)]
    assert all(result.certificate.epsilon == quick().epsilon for result in results)
    assert [[a == b for a, b in zip(seen[0], other, strict=True)] for other in seen[1:]] == [
        [True, True, False],
        [False, False, False],
    ]
    rc.fit(halfspace, quick(epochs=1), seed=7, insecure_noise=True, checkpoint=tmp_path / "c")
    with pytest.raises(rc.InputError, match="differs in its seed"):
        rc.fit(halfspace, quick(epochs=1), seed=7, checkpoint=tmp_path / "c")
    with pytest.raises(rc.InputError, match="Give a seed"):
        rc.fit(halfspace, quick(), insecure_noise=True)


def test_a_run_with_insecure_noise_claims_no_privacy(halfspace):
    result = rc.fit(halfspace, quick(), seed=0, insecure_noise=True)
    assert (result.certificate.epsilon, result.certificate.delta) == (None, None)
    assert "claims no privacy" in str(result)
    assert result.certificate.error_bound < 0.3


def test_no_hold_out_rests_on_the_replace_one_curve(monkeypatch):
    monkeypatch.setattr(releasing, "_TILTS", (1e-6,))  # so that the meter loses
    result = rc.fit(
        rc.Dataset.from_arrays(*noisy_halfspace(20_000, flip=0), classes=[0, 1]),
        quick(epsilon=0.5, hold_out=0),
    )
    evidence = result.certificate.evidence
    (route,) = evidence.routes
    assert route.replace_one_epsilon > 1.8 * evidence.privacy.training.epsilon(route.replace_one_delta)
    assert result.certificate.claims.measured_error < result.certificate.error_bound < 0.25
    assert result.certificate.units == 20_000


def test_a_class_weight_survives_clipping():
    x, y = noisy_halfspace(3000, flip=0.3)
    data = rc.Dataset.from_arrays(x, y, classes=[0, 1])
    rates = [
        rc.fit(data, quick(clip=1e-3, class_weights=weights), seed=0, insecure_noise=True).predict(x).mean()
        for weights in ({"0": 5}, None, {1: 5})
    ]
    assert rates[0] + 0.2 < rates[1] < rates[2] - 0.2


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["Adam", lambda parameters: torch.optim.RMSprop(parameters, 0.03)])
def test_any_optimiser_and_any_module(optimiser):
    torch.manual_seed(0)
    x, y = noisy_halfspace(2000, flip=0, width=6)
    module = stack(nn.BatchNorm1d(6).eval(), nn.Dropout(0.1))
    data = rc.Dataset.from_arrays(x, y, classes=[0, 1, 2])
    result = rc.fit(data, quick(optimiser=optimiser), model=module, seed=0, insecure_noise=True)
    assert result.certificate.error_bound < 0.2
    assert result._files.weights.keys() == module.state_dict().keys()
    assert not result._files.weights["1.running_mean"].any()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"model": "cnn"}, {"features": "scattering"}])
def test_the_image_presets(options):
    data = rc.Dataset.from_arrays(*bars(1000), classes=[0, 1, 2])
    assert (
        rc.fit(
            data, quick(epsilon=8, batch_size=100), seed=0, insecure_noise=True, **options
        ).certificate.error_bound
        < 0.2
    )


@pytest.mark.usefixtures("no_grid")
def test_standardising_has_the_stated_sensitivity_and_noise():
    """The ranges are not symmetric about the data. False-alarm rate: 1e-4."""
    values = np.full((200, 400), 0.8, np.float32)
    units = Units.arrange(values, np.zeros(200, int), np.maximum(np.arange(200) - 100, 0))
    places, mechanism = tuple(range(400)), GaussianSteps(noise_multiplier=0.1, steps=2)
    centre = np.array(standardise(units, places, mechanism, Stream.from_seed(0)).centre)
    assert 0.86 < (centre - 0.8).std() / (0.1 * 20 / 100) < 1.14
    units.inputs[:101] = -1  # one person's rows
    moved = np.array(standardise(units, places, mechanism, Stream.from_seed(0)).centre)
    np.testing.assert_allclose(centre - moved, 1.8 / 100, rtol=1e-5)


EDITS = {
    "a smaller epsilon": lambda c: (
        c["evidence"]["privacy"].update(epsilon=1.9) or c["claims"].update(epsilon=1.9)
    ),
    "less noise": lambda c: c["evidence"]["privacy"]["training"]["mechanisms"][1].update(
        noise_multiplier=1.0
    ),
    "a dearer count": lambda c: saved_route(c)["overall"].update(epsilon=5.0),
    "fewer mistakes": lambda c: saved_route(c)["overall"].update(mistakes=-5),
    "a seed": lambda c: c["evidence"].update(seeded=True),
    "no training": lambda c: c["evidence"]["privacy"]["training"].update(mechanisms=[]),
}


@pytest.mark.parametrize("name", EDITS)
def test_check_catches(name, published, tmp_path):
    published.save(tmp_path / "run")
    edit_certificate(tmp_path / "run", EDITS[name])
    assert not rc.check(tmp_path / "run")


def test_check_with_data_catches_a_bound_that_is_plainly_false(published, big_study, tmp_path):
    published.save(tmp_path / "run")
    edit_certificate(tmp_path / "run", lambda c: saved_route(c)["overall"].update(mistakes=0), rederive=True)
    assert rc.check(tmp_path / "run")
    assert not rc.check(tmp_path / "run", big_study)


@pytest.mark.parametrize(
    ("settings", "options", "fix"),
    [
        ({"delta": 0.01}, {}, "Use 0.0001 or less"),
        ({}, {"model": nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2))}, "GroupNorm"),
        ({"class_weights": {"ill": 2}}, {}, "classes"),
        ({"optimiser": "adma"}, {}, "adam"),
        ({"optimiser": "lbfgs"}, {}, "closure"),
        ({"standardise": True}, {}, "numeric columns"),
    ],
)
def test_refused_before_training(halfspace, monkeypatch, settings, options, fix):
    monkeypatch.delattr(Clipper, "sum")
    with pytest.raises(rc.InputError, match=fix):
        rc.fit(halfspace, quick(**settings), **options)


def test_a_table_needs_a_declared_schema(patients):
    with pytest.raises(rc.InputError, match="--schema"):
        rc.fit(rc.read(patients, target="outcome"), quick())


def test_the_private_data_is_no_test_data(halfspace):
    with pytest.raises(rc.InputError, match="test data is the private data"):
        rc.fit(halfspace, quick(), test=halfspace)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(rc.DPSGD)])
@pytest.mark.parametrize("value", [-1, float("nan")])
def test_no_setting_takes_nonsense(name, value):
    with pytest.raises(rc.InputError, match=name):
        quick(**{name: value})


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(100)])
def test_private_rows_are_no_test_data_in_any_order(halfspace, rows):
    with pytest.raises(rc.InputError, match="test data is the private data"):
        rc.fit(
            halfspace, quick(), test=rc.Dataset.from_arrays(halfspace.inputs[rows], halfspace.labels[rows])
        )


def test_a_report_with_another_epsilon_fails_the_check(halfspace, tmp_path):
    rc.fit(halfspace, quick()).save(tmp_path / "run")
    page = tmp_path / "run/report.html"
    page.write_text(page.read_text().replace("epsilon 2 ", "epsilon 0.1 "))
    assert "epsilon 2" in rc.check(tmp_path / "run").problems[0]


def test_recalibration_draws_no_less_noise_than_its_steps_are_charged_for(big_study, monkeypatch):
    """Each release's (sensitivity / deviation)^2 adds up to that of the stated steps."""
    deviations = []
    for module in (recalibration, standardising):
        monkeypatch.setattr(module, "on_grid", lambda noisy, deviation: deviations.append(deviation) or noisy)
    evidence = rc.fit(big_study, quick(standardise=False)).certificate.evidence
    stated, units = evidence.privacy.training.mechanisms[0], evidence.saved.training_units
    sensitivities = [1 / units, 1 / units, 1, len(missing_places(big_study.schema)) ** 0.5]
    spent = sum((reach / deviation) ** 2 for reach, deviation in zip(sensitivities, deviations, strict=True))
    assert spent == pytest.approx(stated.steps / stated.noise_multiplier**2)
