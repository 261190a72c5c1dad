"""The peers on a raw table: CatBoost, scikit-learn's histogram boosting, and RealMLP."""

import numpy as np
import pandas as pd
from _optional import require
from _tables import Split

LEVELS = (np.arange(20) + 0.5) / 20  # every method's CRPS comes from these quantiles
Forecast = dict[str, np.ndarray]  # "mean" and "quantiles" (levels, rows), or "probs"


def _prepared(data: Split) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Dates become elapsed days and a month, ordered levels their rank, and other text levels."""
    frame, categories = pd.concat([data.x, data.x_test]).reset_index(drop=True), []
    for name, column in list(frame.items()):
        if pd.api.types.is_numeric_dtype(column):
            continue
        if getattr(column.dtype, "ordered", False):
            frame[name] = column.cat.codes
        elif column.astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            dates = pd.to_datetime(column)
            frame[name], frame[f"{name} month"] = (dates - dates.min()).dt.days, dates.dt.month
        else:
            frame[name] = column.astype(object).fillna("missing").astype(str).astype("category")
            categories.append(name)
    return frame[: len(data.x)], frame[len(data.x) :], categories


def _catboost(data: Split, loss: str) -> tuple[object, pd.DataFrame]:
    """The number of trees is chosen on a fifth of the rows, and then all of them are fitted."""
    catboost = require("catboost", "rivals")
    x, x_test, categories = _prepared(data)
    settings = {"loss_function": loss, "learning_rate": 0.03 if len(x) < 5000 else 0.1}
    settings |= {
        "thread_count": 1,
        "verbose": False,
        "allow_writing_files": False,
        "cat_features": categories,
    }
    held = np.arange(len(x)) % 5 == 2
    trial = catboost.CatBoost(settings | {"iterations": 2000})
    trial.fit(x[~held], data.y[~held], eval_set=(x[held], data.y[held]), early_stopping_rounds=50)
    model = catboost.CatBoost(settings | {"iterations": trial.get_best_iteration() + 1})
    return model.fit(x, data.y), x_test


def catboost(data: Split) -> Forecast:
    """Its uncertainty loss, which gives a Gaussian; the mean is that of its squared loss."""
    from scipy.special import ndtri

    shift, scale = data.y.mean(), data.y.std()
    data = data._replace(y=(data.y - shift) / scale)
    model, x_test = _catboost(data, "RMSEWithUncertainty")
    centre, variance = model.predict(x_test, prediction_type="RMSEWithUncertainty").T
    quantiles = centre + np.sqrt(variance) * ndtri(LEVELS)[:, None]
    mean = _catboost(data, "RMSE")[0].predict(x_test)
    return {"mean": shift + scale * mean, "quantiles": shift + scale * quantiles}


def default_catboost(data: Split) -> Forecast:
    """For labels, with no early stopping or any other option that changes the model."""
    catboost = require("catboost", "rivals")
    x, x_test, categories = _prepared(data)
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(cat_features=categories, **quiet)
    return {"probs": model.fit(x, np.unique(data.y, return_inverse=True)[1]).predict_proba(x_test)}


def catboost_quantiles(data: Split) -> Forecast:
    model, x_test = _catboost(data, f"MultiQuantile:alpha={','.join(map(str, LEVELS))}")
    quantiles = np.sort(model.predict(x_test).T, axis=0)
    return {"mean": quantiles.mean(axis=0), "quantiles": quantiles}


def histogram(data: Split) -> Forecast:
    from sklearn import ensemble

    x, x_test, categories = _prepared(data)
    for name in categories:  # it takes at most 255 levels
        if len(x[name].cat.categories) > 255:
            x, x_test = (part.assign(**{name: part[name].cat.codes}) for part in (x, x_test))
    settings = {"max_iter": 1000, "early_stopping": True, "random_state": 0}
    settings["min_samples_leaf"] = 20 if len(x) > 500 else 5

    def predict(**loss: object) -> np.ndarray:
        model = ensemble.HistGradientBoostingRegressor(**settings, **loss)
        return model.fit(x, data.y).predict(x_test)

    quantiles = [predict(loss="quantile", quantile=level) for level in LEVELS]
    return {"mean": predict(), "quantiles": np.sort(quantiles, axis=0)}


def realmlp(data: Split) -> Forecast:
    """For labels, with the two settings that pytabkit advises for log loss. It takes no gaps."""
    classifier = require("pytabkit", "rivals").RealMLP_TD_Classifier
    x, x_test, _ = _prepared(data)
    x, x_test = (part.fillna(x.median(numeric_only=True).fillna(0)) for part in (x, x_test))
    settings = {"val_metric_name": "cross_entropy", "use_ls": False}
    model = classifier(device="cpu", n_threads=1, random_state=0, **settings)
    return {"probs": model.fit(x, np.unique(data.y, return_inverse=True)[1]).predict_proba(x_test)}


PEERS = {"catboost": catboost, "catboost quantiles": catboost_quantiles, "histogram": histogram}
