"""Beliefs built from parts, against exact answers and against the usual tool for each job.

It needs `pip install -e '.[composed]'`. With --validation it uses other rows and tables, on which
defaults may be chosen.
"""

import argparse
import itertools
import logging
import warnings
from pathlib import Path

import _real
import _simulators
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from _results import RESULTS, Results
from _timing import timed
from scipy import stats
from scipy.special import logsumexp

import fprior_jax as fp
from fprior_jax.kernels import RBF, Linear, Matern32, Matern52, Periodic, Same
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import GP, HierarchicalGP, from_examples, from_parameters, unknown

KEY, YEAR = jax.random.key(0), 365.2425


def fit(x, y, **options):
    return fp.fit(KEY, x, y, progress=False, **options)


def by_column(rows, share_of_gaps):
    """Each term's exact posterior comes from its own covariance matrix, in float64."""
    random, total = np.random.default_rng(0), rows + 200
    days, temp = random.integers(0, 730, total), random.normal(15, 8, total)
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in random.integers(0, 20, total)]})
    frame["date"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")
    frame["temp"] = np.where(
        (random.random(total) < share_of_gaps) & (frame.index < rows), np.nan, temp
    )
    frame.loc[total - 20 :, "shop"] = "a new one"
    terms = [
        Periodic(7.0, 1.0, 100.0).on("date"),
        RBF(8.0, 400.0).on("temp"),
        Same(25.0).on("shop") * Matern52(pd.Timedelta(days=200)).on("date"),
    ]
    known = frame.temp[:rows].dropna()
    filled, is_gap = frame.temp.fillna(known.median()).to_numpy(), frame.temp.isna().to_numpy()
    others = np.quantile(known, (np.arange(8) + 0.5) / 8, method="nearest") - known.median()
    apart = np.sqrt(5) * np.abs(np.subtract.outer(days, days)) / 200
    matrices = [
        100 * np.exp(-2 * np.sin(np.pi * np.subtract.outer(days, days) / 7) ** 2),
        400 * np.exp(-(np.subtract.outer(filled, filled) ** 2) / 128)
        + np.diag(is_gap * 800 * np.mean(1 - np.exp(-(others**2) / 128))),
        25
        * np.equal.outer(*[frame.shop.to_numpy()] * 2)
        * (1 + apart + apart**2 / 3)
        * np.exp(-apart),
    ]
    seen = sum(matrices)[:rows, :rows] + 9 * np.eye(rows)
    y = np.linalg.cholesky(seen) @ random.normal(size=rows)
    model = fit(frame[:rows], y, target=GP(sum(terms)), likelihood=Gaussian(3.0))
    found, errors = [model.predict(frame[rows:]), *model.components(frame[rows:]).values()], []
    for ours, matrix in zip(found, [sum(matrices), *matrices], strict=False):
        gain = np.linalg.solve(seen, matrix[:rows, rows:]).T
        std = np.sqrt(np.diag(matrix[rows:, rows:] - gain @ matrix[:rows, rows:]))
        shift = np.sqrt(np.mean(((ours.mean() - gain @ y) / std) ** 2))
        errors.append([float(shift), float(np.abs(ours.epistemic_std() / std - 1).max())])
    evidence = model.log_evidence - stats.multivariate_normal(cov=seen).logpdf(y)
    return {
        "whole": errors[0],
        "terms": np.max(errors[1:], 0).tolist(),
        "evidence": float(evidence),
    }


def columns(results, validation):
    for rows, gaps in itertools.product((200, 1500), (0.0, 0.1)):
        results.ensure({"section": "columns", "rows": rows, "gaps": gaps}, by_column, rows, gaps)


def mixed_model(table, is_seen, degree):
    """Log densities under a random intercept and slope, around a polynomial in time."""
    import statsmodels.api as sm

    time = table.time.to_numpy() / table.time.max()
    fixed, own = np.vander(time, degree + 1), np.vander(time, 2)
    parts = table.y[is_seen], fixed[is_seen], table.who[is_seen], own[is_seen]
    found = sm.MixedLM(*parts).fit(method=["lbfgs", "powell"])
    size = degree + 1
    prior = np.equal.outer(*[table.who.to_numpy()] * 2) * (own @ np.asarray(found.cov_re) @ own.T)
    prior += found.scale * np.eye(len(table))
    gain = np.linalg.solve(prior[is_seen][:, is_seen], prior[is_seen]).T
    left = fixed - gain @ fixed[is_seen]
    variance = np.diag(prior - gain @ prior[is_seen])
    variance = variance + np.sum(left @ np.asarray(found.cov_params())[:size, :size] * left, axis=1)
    mean = left @ np.asarray(found.fe_params) + gain @ table.y[is_seen]
    return stats.norm(mean[~is_seen], np.sqrt(variance[~is_seen])).logpdf(table.y[~is_seen])


def new_subjects(name, fold):
    package, who, time, value = _real.SUBJECTS[name]
    table = _real.r_table(package, name)
    is_new = (pd.factorize(table[who])[0] % 4 == fold) & (table.groupby(who).cumcount() >= 3)
    seen, span = table[~is_new], float(table[time].max())
    size = float(seen[value].var())
    own = size / 10 + Linear(span, size / 10).on(time) * (1 + Matern52(span / 2).on(time))
    kernel = Matern52(span / 2, size).on(time) + Same().on(who) * (
        own + Matern52(span / 2, size / 10).on(time)
    )
    model = fit(
        seen.drop(columns=value), seen[value], target=HierarchicalGP(kernel, seen[value].mean())
    )
    prediction, y = model.predict(table[is_new].drop(columns=value)), table[value][is_new]
    plain = pd.DataFrame({"who": table[who], "time": table[time], "y": table[value]})
    found = {"fit": -prediction.log_prob(y)}
    found |= {
        k: -mixed_model(plain, ~is_new.to_numpy(), n) for k, n in (("line", 1), ("quartic", 4))
    }
    found["coverage"] = np.asarray(fp.metrics.coverage(prediction, y))
    return {k: float(v.mean()) for k, v in found.items()} | {"points": len(y)}


def subjects(results, validation):
    for name, fold in itertools.product(_real.SUBJECTS, range(4)):
        results.ensure(
            {"section": "subjects", "case": name, "fold": fold}, new_subjects, name, fold
        )


def crps_of_draws(draws, y):
    spread = np.abs(draws - np.roll(draws, 1, axis=0)).mean() / 2
    return float(np.abs(draws - np.asarray(y)).mean() - spread)


def by_catboost(x, y, new):
    """Draws from its quantiles, with the number of trees chosen on the last fifth."""
    from catboost import CatBoostRegressor

    def calendar(x):
        names = "day_of_week", "day_of_year", "month", "year"
        return x.assign(**{name: getattr(x.date.dt, name) for name in names}).drop(columns="date")

    levels, cut = np.arange(0.025, 1, 0.05), len(x) * 4 // 5
    options = {"verbose": 0, "allow_writing_files": False, "learning_rate": 0.06}
    options["loss_function"] = "MultiQuantile:alpha=" + ",".join(f"{q:.3f}" for q in levels)
    held = calendar(x[cut:]), y[cut:]
    first = CatBoostRegressor(600, **options)
    first.fit(calendar(x[:cut]), y[:cut], eval_set=held, early_stopping_rounds=50)
    quantiles = (
        CatBoostRegressor(first.tree_count_, **options).fit(calendar(x), y).predict(calendar(new))
    )
    return quantiles.T[np.random.default_rng(0).integers(len(levels), size=4000)]


def by_prophet(x, y, new):
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    model = Prophet(uncertainty_samples=2000)
    for name in x.columns.drop("date"):
        model.add_regressor(name)
    model.fit(x.rename(columns={"date": "ds"}).assign(y=y))
    return model.predictive_samples(new.rename(columns={"date": "ds"}))["yhat"].T


def season_for(dates, size):
    """A week for daily rows; a year with its holidays if that comes round; and a drift."""
    days = (dates - dates.min()).dt.days
    is_daily = days[1] == 1
    weekly = Periodic(7.0, 1.0, size) if is_daily else 0
    if days.max() < 1.5 * YEAR:
        return weekly + Matern32(90.0, size / 10)
    yearly = Periodic(YEAR, 1.0, size / 10 if is_daily else size)
    yearly += Periodic(YEAR, 0.05 if is_daily else 0.3, size / 10)
    return weekly + yearly + Matern32(365.0, size / 30)


def forecast(name, validation):
    """The last fifth is forecast."""
    x, y = _real.SERIES[name]()
    x, y = (own[: len(own) * 4 // 5] if validation else own for own in (x, y))
    cut = len(x) * 4 // 5
    season = GP(season_for(x.date[:cut], float(y[:cut].var())).on("date"), y[:cut].mean())
    found = {}
    for method, target in (("sum", season + unknown()), ("GP", season), ("default", None)):
        prediction = fit(x[:cut], y[:cut], target=target).predict(x[cut:])
        found[method] = float(fp.metrics.crps(prediction, y[cut:]))
        found[f"{method} coverage"] = float(fp.metrics.coverage(prediction, y[cut:]))
    for method, draws in (("CatBoost", by_catboost), ("Prophet", by_prophet)):
        found[method] = crps_of_draws(draws(x[:cut], y[:cut], x[cut:]), y[cut:])
    return found | {"rows": cut}


def series(results, validation):
    for name in _real.SERIES:
        results.ensure({"section": "series", "case": name}, forecast, name, validation)


def simulators(results, validation):
    for name, seed in itertools.product(_simulators.PROBLEMS, range(100)):
        run = {"section": "simulator", "case": name, "seed": seed}
        results.ensure(run, _simulators.forecasts, name, seed + 100 * validation)


def later_parts(name, validation):
    """Of up to 40 curves, in five folds: each is forecast from its first third."""
    grid, curves = _real.CURVES[name]()
    curves, scores = np.random.default_rng(int(validation)).permutation(curves), []
    for fold in range(5):
        target = from_examples(grid, np.delete(curves, np.s_[fold::5], axis=0))
        for curve in curves[fold::5][:8]:
            is_early = np.arange(len(grid)) < len(grid) // 3
            early, late = (own & ~np.isnan(curve) for own in (is_early, ~is_early))
            if late.any():
                seconds, model = timed(lambda: fit(grid[early], curve[early], target=target))  # noqa: B023
                plain = fit(
                    grid[early],
                    curve[early],
                    recipe=model.recipe.replace(solver=fp.solvers.Exact()),
                )
                found = [own.predict(grid[late]) for own in (model, plain)]
                nlls = [float(fp.metrics.nll(own, curve[late])) for own in found]
                covered = float(fp.metrics.coverage(found[0], curve[late]))
                scores.append([*nlls, covered, "neighbours" in model.posterior.report, seconds])
    gains, (ours, theirs, covered, share, _) = (
        np.diff(np.array(scores)[:, :2]),
        np.mean(scores, axis=0),
    )
    found = {"fit": ours, "Gaussian": theirs, "coverage": covered, "mixtures": share}
    found |= {"error": gains.std() / np.sqrt(len(gains)), "seconds": np.median(scores, axis=0)[4]}
    return {k: float(v) for k, v in found.items()} | {"curves": len(curves)}


def curves(results, validation):
    for name in _real.CURVES:
        results.ensure({"section": "curves", "case": name}, later_parts, name, validation)


def absorbed(p, x):
    """One compartment. Swapping the two rates gives the same curves, so there are two modes."""
    fall = jnp.exp(-p["out"] * x[:, 0]) - jnp.exp(-p["into"] * x[:, 0])
    return p["dose"] * p["into"] * fall / (p["into"] - p["out"])


def ringing(p, x):
    return p["height"] * jnp.exp(-p["damping"] * x[:, 0]) * jnp.cos(p["frequency"] * x[:, 0])


def infected(p, x):
    def slope(state, _):
        infections = p["contact"] * state[0] * state[1]
        return jnp.array([infections - p["recovery"] * state[0], -infections])

    return _simulators.solved(slope, [0.005, 0.995], x)


# The medians and the spreads of log-normal priors, the truth, the times and the noise.
LAWS = {
    "epidemic": (
        infected,
        {"contact": (0.4, 0.5, 0.5), "recovery": (0.1, 0.5, 0.12)},
        np.linspace(2, 30, 12),
        0.02,
    ),
    "absorption, two modes": (
        absorbed,
        {"dose": (10, 0.7, 9), "into": (0.6, 1, 1.2), "out": (0.3, 1, 0.25)},
        np.geomspace(0.3, 12, 10),
        0.4,
    ),
    "oscillator, aliased": (
        ringing,
        {"height": (1, 0.3, 1.1), "damping": (0.1, 0.5, 0.08), "frequency": (3, 0.5, 2.2)},
        np.arange(1.0, 13),
        0.1,
    ),
}


def against_importance(name, seed):
    """Four million draws of the prior, which weigh the known noise exactly."""
    (law, priors, t, noise), random = LAWS[name], np.random.default_rng(seed)
    values = jax.jit(jax.vmap(lambda p: law(p, jnp.asarray(t)[:, None])))
    y = values({k: np.array([float(v[2])]) for k, v in priors.items()})[0] + random.normal(
        0, noise, len(t)
    )
    target = from_parameters(
        law, **{k: dist.LogNormal(np.log(m), s) for k, (m, s, _) in priors.items()}
    )
    seconds, model = timed(lambda: fit(t, y, target=target, likelihood=Gaussian(noise)))
    count = 4_000_000 if len(priors) > 2 else 400_000
    draws = {
        k: m * np.exp(s * random.normal(size=(20, count // 20))) for k, (m, s, _) in priors.items()
    }
    fits = (
        np.asarray(values({k: v[i] for k, v in draws.items()}) - y, float) / noise
        for i in range(20)
    )
    logs = np.nan_to_num(np.concatenate([-np.sum(own**2, axis=1) / 2 for own in fits]), nan=-np.inf)
    weights, errors = np.exp(logs - logsumexp(logs)), []
    for key, own in draws.items():
        mean, ours = weights @ own.ravel(), model.hyperparameters[key]
        std = np.sqrt(weights @ (own.ravel() - mean) ** 2)
        errors.append([abs(ours.mean() - mean) / std, abs(ours.std() / std - 1)])
    evidence = logsumexp(logs) - np.log(count) + len(t) * stats.norm(0, noise).logpdf(0)
    found = dict(zip(("mean", "width"), np.max(errors, axis=0).tolist(), strict=True))
    found |= {"evidence": float(abs(model.log_evidence - evidence)), "seconds": seconds}
    return found | {"effective": float(1 / np.sum(weights**2))}


def laws(results, validation):
    for name, seed in itertools.product(LAWS, range(3)):
        run = {"section": "laws", "case": name, "seed": seed}
        results.ensure(run, against_importance, name, seed + 100 * validation)


def lifetimes_fold(load, fold):
    from lifelines import CoxPHFitter, LogNormalAFTFitter

    x, y, running = load()
    is_new = np.random.default_rng(0).permutation(len(y)) % 5 == fold
    test = {"y": y[is_new], "censored": running[is_new]}
    found = {}
    for name, likelihood in (("default", None), ("Weibull", fp.likelihoods.Weibull())):
        model = fit(x[~is_new], y[~is_new], censored=running[~is_new], likelihood=likelihood)
        prediction = model.predict(x[is_new])
        for score in ("nll", "concordance", "coverage"):
            found[f"{name} {score}"] = float(getattr(fp.metrics, score)(prediction, **test))
    plain = pd.get_dummies(x, drop_first=True, dtype=float)
    plain = ((plain - plain.mean()) / plain.std()).fillna(0).assign(time=y, ended=~running)
    regression = LogNormalAFTFitter(penalizer=0.01).fit(plain[~is_new], "time", "ended")
    found["log-normal nll"] = -float(regression.score(plain[is_new]))
    cox = CoxPHFitter(penalizer=0.01).fit(plain[~is_new], "time", "ended")
    return found | {"Cox concordance": float(cox.score(plain[is_new], "concordance_index"))}


def lifetimes(results, validation):
    tables = _real.OTHER_LIFETIMES if validation else _real.LIFETIMES
    for (name, load), fold in itertools.product(tables.items(), range(2 if validation else 5)):
        run = {"section": "lifetimes", "case": name, "fold": fold}
        results.ensure(run, lifetimes_fold, load, fold)


SECTIONS = {f.__name__: f for f in (columns, subjects, series, simulators, curves, laws, lifetimes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--output", type=Path, default=RESULTS / "composed.jsonl", help="resumed")
    parser.add_argument("--validation", action="store_true", help="its results are not kept")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    for name in args.sections:
        SECTIONS[name](Results(None if args.validation else args.output), args.validation)


if __name__ == "__main__":
    main()
