"""What a release wrote still opens.

tests/files/make.py wrote each version's samples, in another process and with that version's code.
"""

import io
import json
import pickle
import shutil
from unittest import mock

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import samples
from helpers import ROOT, assert_same
from samples import BRIEF, FRAME, KEY, PARTS, RUNS, X, Y

import fprior_jax as fp
from fprior_jax._core.records import RECORDS
from fprior_jax.storage import _migrations

pytestmark = [
    pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning"),
    pytest.mark.usefixtures("shared_matching"),
]
FOLDERS = sorted((ROOT / "tests/files").glob("version*"))
each_version = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_every_format_version_has_samples():
    versions = range(1, _migrations.VERSION + 1)
    assert [folder.name for folder in FOLDERS] == [f"version{number}" for number in versions]


@each_version
def test_every_kind_of_result_opens_whole_and_predicts_what_it_did(folder, tmp_path):
    saved = fp.load(folder / "results.npz")
    regressor, classifier, x = saved["regressor"], saved["classifier"], saved["x"]
    np.testing.assert_allclose(regressor.predict(x).interval(), saved["interval"], rtol=1e-4)
    np.testing.assert_allclose(classifier.predict(saved["images"]).probs(), saved["probs"], 1e-4)
    assert regressor.scaler.columns == ("size", "age")
    assert classifier.classes.tolist() == ["ant", "bee", "cat"]
    log_probs = jax.jit(lambda priors, params: [prior.log_prob(params) for prior in priors])
    found = log_probs(saved["priors"], regressor.posterior.draw())
    np.testing.assert_allclose(found, saved["log_probs"], rtol=1e-4)
    parts = regressor.network, regressor.prior, regressor.posterior.likelihood, x, x[:, 0]
    state = regressor.posterior.state
    more = fp.sample_posterior(KEY, *parts, state=state, num_draws=1, thinning=1)
    assert more.state.step == state.step + 1
    assert saved["matched"].state.step == len(saved["matched"].history)
    fp.save(tmp_path / "again.npz", [regressor, classifier])
    assert_same(fp.load(tmp_path / "again.npz"), [regressor, classifier])


@each_version
def test_default_models_predict_and_a_posterior_continues_as_they_did(folder):
    saved = fp.load(folder / "defaults.npz")
    regressor = saved["regressor"]
    found = regressor.predict(FRAME[:5]).interval()
    np.testing.assert_allclose(found, saved["interval"], 1e-4, 1e-6)  # an end lies near zero
    np.testing.assert_allclose(saved["classifier"].predict(X[:5]).probs(), saved["probs"], 1e-4)
    assert "-32-32-2, tanh" in regressor.summary()
    assert (regressor.recipe is None) == (folder.name == "version1")
    published = {"sampler": fp.samplers.SGHMC(corrected=False), "batch_size": 32}
    options = BRIEF | (published if folder.name < "version3" else {})
    continued = fp.sample_posterior(KEY, *PARTS, state=saved["posterior"].state, **options)
    np.testing.assert_allclose(continued.predict(X[:5]).mean(), saved["continued"], atol=1e-4)
    assert saved["nuts"].state.sampler.settings["step_size"].shape == (2,)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_models_of_stated_beliefs_draw_the_functions_that_they_did(folder):
    saved = fp.load(folder / "beliefs.npz")
    assert len(saved["models"]) == 6
    for name, model in saved["models"].items():
        found, expected = model.predict(saved["x"]).functions.mean((0, 1)), saved["means"][name]
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.ptp(expected), err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_models_of_raw_tables_give_the_intervals_that_they_did(folder):
    saved = fp.load(folder / "tables.npz")
    assert "-2-2, tanh" in saved["detail"][0].summary()
    for name, (model, text, interval) in saved.items():
        found = model.predict(pd.read_csv(io.StringIO(text))).interval()
        np.testing.assert_allclose(found, interval, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_the_other_kinds_of_result_draw_the_functions_that_they_did(folder):
    saved = fp.load(folder / "others.npz", **samples.OWN_PARTS)
    assert len(saved["fitted"]) == 7
    for name, result in saved["fitted"].items():
        found = result.predict(2 * X[:5]).functions.mean((0, 1))
        np.testing.assert_allclose(found, saved["means"][name], atol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_models_of_composed_beliefs_draw_the_functions_that_they_did(folder):
    saved = fp.load(
        folder / "composed.npz", target=samples.LAW + fp.targets.GP(fp.kernels.Linear())
    )
    assert len(saved["models"]) == 7
    for name, found in samples.composed_means(saved["models"]).items():
        np.testing.assert_allclose(found, saved["means"][name], atol=1e-3, err_msg=name)


@each_version
def test_pickled_models_and_estimators_predict_what_they_did(folder):
    saved = pickle.loads((folder / "model.pickle").read_bytes())
    np.testing.assert_allclose(saved["model"].predict(X[:5]).mean(), saved["mean"], rtol=1e-4)
    assert "not matched" in saved["model"].summary()
    saved = joblib.load(folder / "estimators.joblib")
    for estimators in (saved, pickle.loads(pickle.dumps(saved))):
        regressor, classifier = estimators["regressor"], estimators["classifier"]
        np.testing.assert_allclose(regressor.predict(FRAME[:5]), saved["mean"], rtol=1e-6)
        np.testing.assert_allclose(classifier.predict_proba(X[:5]), saved["probs"], rtol=1e-6)
        assert regressor.get_params()["target"].kernel.left.lengthscale == (
            1 if folder in FOLDERS[:2] else 30
        )
        assert regressor.feature_names_in_.tolist() == ["size", "age", "depth"]


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_pickled_predictions_give_the_summaries_that_they_did(folder):
    saved = pickle.loads(pickle.dumps(pickle.loads((folder / "unsaved.pickle").read_bytes())))
    assert len(saved["predictions"]) == 7
    for name, (prediction, y) in saved["predictions"].items():
        found = samples.summaries(prediction, y)
        np.testing.assert_allclose(found, saved["summaries"][name], 2e-3, 1e-4, err_msg=name)
        assert prediction.sample(KEY, 2).shape == (2, *y.shape)
    assert saved["novelty"].scores.shape == (2,)
    assert jax.jit(lambda matcher: matcher.init(KEY).step)(saved["matcher"]) == 0


@pytest.mark.filterwarnings("ignore:.*taken for its level")
@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_saved_scaler_reads_words_long_integers_and_zones_as_it_did(folder):
    saved = fp.load(folder / "cells.npz")
    np.testing.assert_array_equal(saved["scaler"].transform_x(samples.ODD_CELLS), saved["inputs"])


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@each_version
@pytest.mark.parametrize(
    "name",
    [
        *("match_prior", "sample_posterior", "fit", "fit_table"),
        *slow("nuts", "fit_large", "fit_images", "fit_target", "fit_counts"),
    ],
)
def test_a_checkpoint_carries_on_to_the_end_that_its_run_had(folder, name, tmp_path):
    if not (path := folder / "checkpoints" / f"{name}.npz").exists():
        assert folder.name == "version1"  # whose fit could not make this run
        return
    path = shutil.copy(path, tmp_path)
    with samples.interrupted(after=1000) as steps:
        outcome = RUNS[name](checkpoint=path)
    left = {"nuts": 10, "fit_counts": 10 if folder.name == "version2" else 240}
    assert sum(steps) == left.get(name, 30)
    expected = json.loads((folder / "checkpoints/outcomes.json").read_text())[name]
    np.testing.assert_allclose(outcome, expected, rtol=0.01, atol=0.01)
    np.testing.assert_array_equal(RUNS[name](checkpoint=path), outcome)  # now in today's format


@each_version
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sample_posterior", {"num_burnin": 5}),
        ("sample_posterior", {"sampler": fp.samplers.SGHMC(0.02)}),
        ("fit", {"y": Y + 0.1 * X[:, 1]}),
        ("fit", {"standardize": False}),
    ],
)
def test_a_checkpoint_of_another_call_is_refused(folder, name, change, tmp_path):
    path = shutil.copy(folder / "checkpoints" / f"{name}.npz", tmp_path)
    with pytest.raises(fp.FileError, match="is the checkpoint of a run with"):
        RUNS[name](checkpoint=path, **change)


def records_in(node):
    if isinstance(node, dict) and "record" in node:
        yield node["record"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from records_in(child)


def test_todays_samples_have_exactly_the_fields_of_their_classes():
    """Or else a saved class has changed without a new format version."""
    fields = {r.name: {name.lstrip("_") for name in r.fields} for r in RECORDS.values()}
    assert len(fields) == len(RECORDS)
    for path in FOLDERS[-1].glob("**/*.npz"):
        header = json.loads(np.load(path)["header"].tobytes())
        for name, found in records_in(header):
            assert set(found) == fields[name], f"{name} in {path.name}"


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_saved_recipe_gives_its_model_again_and_a_saved_model_refits(folder):
    saved, beliefs = fp.load(folder / "defaults.npz"), fp.load(folder / "beliefs.npz")
    again = fp.fit(KEY, FRAME, Y, recipe=saved["regressor"].recipe, progress=False)
    np.testing.assert_allclose(again.predict(FRAME[:5]).interval(), saved["interval"], atol=0.02)
    more = saved["regressor"].refit(KEY, FRAME, Y, progress=False)
    assert more.posterior.state.step == 60 + 12
    assert np.all(more.novelty(100 * X[:2]).prior_shares > 0.9)
    data, points = (KEY, X[:8, 0], Y[:8] + 5), beliefs["x"]
    is_corrected = folder.name != "version2"
    for name in ["pinned"] if is_corrected else ["pinned", "framed"]:
        recipe, expected = beliefs["models"][name].recipe, beliefs["means"][name]
        found = fp.fit(*data, recipe=recipe).predict(points).functions
        np.testing.assert_allclose(found.mean((0, 1)), expected, atol=0.02 * np.ptp(expected))
    if not is_corrected:
        return
    # Rounding turns a correction's basis, so another CPU gives the same prior but other draws.
    old = beliefs["models"]["framed"]
    new = fp.fit(*data, recipe=old.recipe)
    np.testing.assert_allclose(new.prior.share, old.prior.share, rtol=1e-3)
    for name, scale in old.prior.uncorrected.scales.items():
        np.testing.assert_allclose(new.prior.uncorrected.scales[name], scale, rtol=1e-3)
    options = {"target": old.recipe.matching.target, "hidden": (3,), "standardize": False}
    fresh = fp.fit(*data, **options, **BRIEF)
    np.testing.assert_allclose(*(m.predict(points).functions for m in (new, fresh)), atol=1e-3)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_checkpoint_is_resumed_with_its_own_encoder(folder, tmp_path):
    """Its chains mean nothing on other inputs, whatever a later release would make of the table."""
    path = shutil.copy(folder / "checkpoints/fit_table.npz", tmp_path)
    with mock.patch("fprior_jax._data.reading.MAX_INDICATORS", 1000):
        outcome = RUNS["fit_table"](checkpoint=path)
    expected = json.loads((folder / "checkpoints/outcomes.json").read_text())["fit_table"]
    np.testing.assert_allclose(outcome, expected, rtol=0.01, atol=0.01)


def test_a_version_1_model_keeps_the_factor_that_widened_its_intervals(tmp_path):
    with np.load(FOLDERS[0] / "defaults.npz") as archive:
        members = dict(archive)
    text = members["header"].tobytes().replace(b'"stretch": 1.0', b'"stretch": 2.0', 1)
    np.savez(tmp_path / "wide.npz", **members | {"header": np.frombuffer(text, np.uint8)})
    saved = fp.load(tmp_path / "wide.npz")
    model = pickle.loads(pickle.dumps(saved["regressor"]))
    widths = [
        np.diff(own, axis=0) for own in (model.predict(FRAME[:5]).interval(), saved["interval"])
    ]
    np.testing.assert_allclose(widths[0], 2 * widths[1], rtol=1e-4)
    assert "widths times 2" in model.summary()


def test_a_class_can_gain_lose_and_rename_a_field_over_several_versions(monkeypatch):
    gain, lose, rename = _migrations.gain, _migrations.lose, _migrations.rename
    steps = [{"A": [gain("new", 1), lose("old")]}, {"A": [rename("new", "newer")]}]
    monkeypatch.setattr(_migrations, "MIGRATIONS", steps)

    def file(**fields):
        return {"list": [{"record": ["B", {"old": {"record": ["A", fields]}}]}]}

    assert _migrations.migrated(file(old=0, kept=2), 1) == file(kept=2, newer=1)
    assert _migrations.migrated(file(new=5), 2) == file(newer=5)
    assert _migrations.migrated(file(newer=5), 3) == file(newer=5)
