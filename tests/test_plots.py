import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import fprior_jax as fp
from fprior_jax import plots

X = np.array([2.0, 0.0, 1.0])
DRAWS = np.random.default_rng(0).normal(size=(50, 3, 2))
PREDICTION = fp.RegressionPrediction(DRAWS[None, :1], 0.5)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def band(ax):
    return np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])


def test_functions_sorts_the_points_and_shades_the_quantiles():
    _, given = plt.subplots()
    given.set_xlabel("time")
    ax = plots.functions(X, DRAWS, output=1, level=0.5, ax=given)
    assert ax is given
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "f(x)")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), DRAWS[0, [1, 2, 0], 1])
    np.testing.assert_allclose(
        band(ax), np.unique(np.quantile(DRAWS[..., 1], [0.25, 0.75], axis=0))
    )


def test_prior_and_target_differ_in_more_than_colour():
    assert [line.get_linestyle() for line in plots.prior_and_target(X, DRAWS, DRAWS).lines] == [
        "-"
    ] * 3 + ["--"] * 3


def test_predictive_shows_the_interval_and_the_data():
    ax = plots.predictive(X, PREDICTION, data=(X, DRAWS[1]))
    np.testing.assert_allclose(
        band(ax), np.unique(stats.norm(DRAWS[0, :, 0], 0.5).interval(0.9)), atol=1e-5
    )
    assert [text.get_text() for text in ax.get_legend().texts] == ["mean", "90% interval", "data"]


def test_calibration_counts_targets_inside_each_interval():
    y = DRAWS[0] + 0.5 * stats.norm.ppf(0.5 + 0.62 / 2)  # each at the edge of the 62% interval
    levels, inside = plots.calibration(PREDICTION, y).lines[1].get_data()
    np.testing.assert_array_equal(inside, levels > 0.62)


def test_ranks_agree_with_scipy():
    scores = {"a": [1, 5, 2], "b": [2, 5, 1], "c": [0, 6, 3]}
    ax = plots.ranks(scores)
    shown = dict(
        zip(
            (label.get_text() for label in ax.get_yticklabels()),
            ax.lines[0].get_xdata(),
            strict=True,
        )
    )
    assert [shown[name] for name in scores] == pytest.approx(
        stats.rankdata(list(scores.values()), axis=0).mean(1)
    )


@pytest.mark.parametrize("label", [r"$\nonsense$ & <b>", "_hidden", "$5 or $6"])
def test_labels_stay_text(label):
    for ax in (
        plots.history({label: [3, 2, 1]}),
        plots.functions(X, DRAWS, label=label),
        plots.ranks({label: [1]}),
    ):
        with plt.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg := io.StringIO(), format="svg")
        assert label.replace("&", "&amp;").replace("<b>", "&lt;b&gt;") + "</text>" in svg.getvalue()


def test_mismatched_points_are_refused():
    with pytest.raises(ValueError, match="along one input"):
        plots.functions(np.ones((3, 2)), DRAWS)
    with pytest.raises(ValueError, match="same tasks"):
        plots.ranks({"a": [1], "b": [1, 2]})


def test_reliability_and_abstention_show_the_accuracy_at_each_confidence():
    odds = np.log([[0.35 / 0.65]] * 4 + [[19.0]] * 6)
    prediction, y = fp.ClassPrediction(odds[None, None]), [0, 0, 1, 1] + [1] * 6
    line = plots.calibration(prediction, y).lines[1]
    np.testing.assert_allclose(line.get_xydata(), [[0.65, 0.5], [0.95, 1]], rtol=1e-5)
    shares, accuracies = plots.abstention(prediction, y).lines[0].get_data()
    assert set(accuracies[shares < 0.61]) == {1}
    assert accuracies[-1] == pytest.approx(0.8)


def test_probabilities_of_counts_text_and_many_numbers():
    bars = plots.probabilities({2: 0.25, 5: 0.75}).patches
    assert [(bar.get_center()[0], bar.get_height()) for bar in bars] == [(2, 0.25), (5, 0.75)]
    ax = plots.probabilities({r"$\unknown$": 0.9, ("a", 1): 0.1})
    ax.figure.savefig(io.BytesIO())  # as mathematics, the first label would not parse
    assert [bar.get_width() for bar in ax.patches] == [0.1, 0.9]
    bars = plots.probabilities(dict.fromkeys(np.linspace(0, 2, 4001).tolist(), 1 / 4001)).patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], 0.5, rtol=0.02)
