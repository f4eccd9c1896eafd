"""The equivalent of ``nnci predict``, with EconML's causal forest.

Usage: python bench/predict_peer.py FOREST.pickle IN.csv OUT.csv
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv


def encode_covariates(X):
    """Return `X` as the numeric matrix without missing values that the forest requires."""
    numeric_columns = X.drop(columns=["region", "sex"]).fillna(0)
    indicators = {name: X.region == name for name in ("north", "south", "east", "west")}
    return numeric_columns.assign(
        **indicators, female=X.sex == "female", x5_missing=X.x5.isna()
    ).to_numpy(float)


def predict_effects(forest, X):
    x = encode_covariates(X)
    low, high = forest.effect_interval(x)
    return {"effect": forest.effect(x), "effect_low": low, "effect_high": high}


def main(model_path, input_path, output_path):
    forest = pickle.loads(Path(model_path).read_bytes())
    predictions = predict_effects(forest, pd.read_csv(input_path, engine="pyarrow"))
    pyarrow.csv.write_csv(pa.table(predictions), output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
