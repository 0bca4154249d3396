"""Imports point one way, and nothing below the line imports PySpark."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "conformal_spark"
WITH_SPARK = ["__init__", "__main__", "cli", "ml", "api", "calibration", "tasks", "report"]
WITH_SPARK += ["export", "store", "inputs", "audit", "thresholds", "selection", "spark"]
WITHOUT_SPARK = ["predictor", "serving", "models", "answers", "settings", "outputs", "rules"]
WITHOUT_SPARK += ["stats", "errors", "version"]
LAYERS = [*WITH_SPARK, "pyspark", "py4j", *WITHOUT_SPARK]


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                top, *inner = ".".join([*origin, alias.name]).split(".")
                if top in ("conformal_spark", "pyspark", "py4j"):
                    yield inner[0] if top == "conformal_spark" else top


@pytest.mark.parametrize(
    "layer", sorted({p.stem for p in PACKAGE.iterdir()} - {"__pycache__", "py"})
)
def test_a_layer_imports_only_what_is_below_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    imports = {(file.name, used) for file in files for used in imported_layers(file)}
    assert not {pair for pair in imports if pair[1] not in LAYERS[LAYERS.index(layer) :]}
