"""An exported calibration, applied without Spark."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from conformal_spark.answers import STATUSES, highest, issue, output_names
from conformal_spark.errors import ConformalError, did_you_mean, executor_errors, listed
from conformal_spark.models.families.mlflow import SCHEMES
from conformal_spark.models.files import ModelFiles
from conformal_spark.models.loading import load_models
from conformal_spark.models.python_model import PythonModel, predict_all
from conformal_spark.outputs.ops import NUMPY, ONE_ROW
from conformal_spark.serving.lookup import Lookup
from conformal_spark.serving.portable import Portable
from conformal_spark.serving.values import as_feature, as_number, as_numbers
from conformal_spark.settings.names import distinct_names, folded
from conformal_spark.settings.roles import STORED, output_column

# The rule's intermediate arrays of so many rows stay in the processor's cache.
_BLOCK_ROWS = 16_384
_COLUMNS = (list, tuple, np.ndarray, pd.Series, pd.Index, pa.Array, pa.ChunkedArray)


class Predictor:
    """Gives rows the same intervals as the job, bit for bit, with no PySpark and no Java.

    Like `Calibration.transform` it has no gate: check the status column.
    """

    def __init__(self, calibration: Portable, models: Mapping[str, PythonModel]) -> None:
        self.spec, self.id = calibration.spec, calibration.id
        self._models, self._context = models, calibration.context
        kinds = calibration.context["key_types"]
        self._lookups = [Lookup(table, kinds) for table in calibration.tables]
        self._role_columns = {r: s for r, s in self.spec.roles.items() if isinstance(s, str)}
        self._answer_names = output_names(self.spec, ())
        self._added = [*self.spec.defining_bins, *output_names(self.spec, models), "calibration_id"]
        self._statuses = [names["status"] for names in self.spec.answer_columns]

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        models: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> Self:
        """Read the file that `export` wrote, and load its models, which runs their code.

        A model is looked for where `models` says for its role, else beside the file, else where
        the job had it. It must have the calibrated SHA-256.
        """
        file, given = Path(path), dict(models or {})
        if not file.is_file():
            raise ConformalError(f"{file} does not exist. Write it with `conformal-spark export`.")
        calibration = Portable.from_json(file.read_bytes(), str(file))
        moved = {}
        for role, source in calibration.spec.model_roles.items():
            if source.model != STORED:
                beside = file.parent / Path(source.model).name
                is_beside = beside.exists() and not source.model.startswith(SCHEMES)
                place = given.pop(role, beside if is_beside else source.model)
                moved[role] = source.but(model=os.fspath(place))
        if given:
            raise ConformalError(f"No model file fills the role {listed(given)}. Leave it out.")
        loaded: Any = load_models(
            ModelFiles(), calibration.spec.with_roles(moved), calibration.models
        )
        return cls(calibration, loaded)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that `predict` reads. It computes bins, but not what `derive` made."""
        spec = self.spec
        return distinct_names(
            spec.inputs_behind(
                [*spec.group_columns, *spec.role_columns.values(), *spec.model_features]
            )
        )

    def predict(self, frame: Any) -> Any:
        """The rows as they came, with the columns that the job adds.

        `frame` is a pandas DataFrame, an Arrow Table or RecordBatch, a dict of columns, or one row
        as a dict. The result is of the same kind.
        """
        if isinstance(frame, Mapping):
            return {**frame, **self._for_dict(frame)}
        if isinstance(frame, pd.DataFrame):
            given = {name: frame[own] for name, own in self._find(frame.columns).items()}
            added = self._for_columns(given)
            # pd.concat would merge the columns into blocks, which takes longer than scoring them.
            arrays = [*(values.copy() for _, values in frame.items()), *added.values()]
            result = pd.DataFrame(dict(enumerate(arrays)), frame.index, copy=False)
            result.columns = pd.Index([*frame.columns, *added])
            return result
        if isinstance(frame, pa.Table | pa.RecordBatch):
            found = self._find(frame.column_names)
            added = self._for_columns({name: _series(frame[own]) for name, own in found.items()})
            for name, values in added.items():
                frame = frame.append_column(name, pa.array(values, from_pandas=True))
            return frame
        raise ConformalError(
            f"`predict` takes pandas, Arrow or a dict, not {type(frame).__name__}. For a Spark "
            "DataFrame, use `load(...).transform`."
        )

    def _find(self, names: Iterable[Any]) -> dict[str, str]:
        """The caller's spelling of each needed column."""
        spellings: dict[str, list[str]] = {}
        for name in names:
            spellings.setdefault(folded(str(name)), []).append(name)
        if taken := [name for name in self._added if folded(name) in spellings]:
            raise ConformalError(f"The input already has the column {listed(taken)}. Drop it.")
        found = {}
        for name in self.columns:
            own = spellings.get(folded(name), [])
            if len(own) > 1:
                raise ConformalError(f"The input has {len(own)} columns '{name}'. Rename one.")
            if not own:
                derived = {folded(n): sql for n, sql in self.spec.derive.items()}.get(folded(name))
                remedy = f"`derive` made it as `{derived}`. Compute" if derived else "Add"
                hint = did_you_mean(name, spellings) if not derived else ""
                raise ConformalError(f"The input has no column '{name}'.{hint} {remedy} it.")
            found[folded(name)] = own[0]
        # The spec may spell one column in several ways.
        return {n: found[folded(n)] for n in self.spec.interval_inputs if folded(n) in found}

    def _for_dict(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: frame[own] for name, own in self._find(frame).items()}
        kinds = self._context["column_types"]
        are_columns = {_is_column(value, kinds.get(name, "")) for name, value in given.items()}
        if True not in are_columns:
            return self._for_row(given)
        if False in are_columns or len(set(map(len, given.values()))) > 1:
            raise ConformalError("Give one value for each column, or columns of one length.")
        added = self._for_columns({name: _series(values) for name, values in given.items()})
        return {name: np.asarray(values) for name, values in added.items()}

    def _for_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        roles = {role: as_number(row[name], name) for role, name in self._role_columns.items()}
        features = {name: pd.Series([row[name]]) for name in self.spec.model_features}
        predicted = {role: float(one[0]) for role, one in self._run_models(features).items()}
        outputs = {output_column(role): value for role, value in predicted.items()}
        row = {**row, **outputs}
        for name, bins in self.spec.defining_bins.items():
            value = as_number(row[self._spelled(bins.of)], bins.of)
            row[name] = [*bins.labels, None][bins.position(ONE_ROW, value)]
        found = zip(*(lookup.of_row(row) for lookup in self._lookups), strict=True)
        entries = [highest(ONE_ROW, at_level) for at_level in found]
        issued = issue(ONE_ROW, self.spec, roles | predicted, entries)
        return {
            **{name: row[name] for name in self.spec.defining_bins},
            **outputs,
            **issued,
            **{name: STATUSES[issued[name]] for name in self._statuses},
            "calibration_id": self.id,
        }

    def _for_columns(self, given: Mapping[str, pd.Series]) -> dict[str, Any]:
        rows = len(next(iter(given.values())))
        roles = {role: as_numbers(given[name], name) for role, name in self._role_columns.items()}
        predicted = self._run_models(given) if rows else dict.fromkeys(self._models, np.empty(0))
        roles |= predicted
        outputs = {output_column(role): values for role, values in predicted.items()}
        given = {**given, **{name: pd.Series(values) for name, values in outputs.items()}}
        for name, bins in self.spec.defining_bins.items():
            positions = bins.position(NUMPY, as_numbers(given[self._spelled(bins.of)], bins.of))
            given[name] = pd.Series(_labelled(np.broadcast_to(positions, rows), bins.labels))
        places = [lookup.places(given) for lookup in self._lookups]
        issued = {
            name: np.empty(rows, np.int8 if name in self._statuses else np.float64)
            for name in self._answer_names
        }
        for start in range(0, rows, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            found = (one.entries(at, block) for one, at in zip(self._lookups, places, strict=True))
            entries = [highest(NUMPY, at_level) for at_level in zip(*found, strict=True)]
            with np.errstate(all="ignore"):
                part = issue(NUMPY, self.spec, {r: v[block] for r, v in roles.items()}, entries)
            for name, values in part.items():
                issued[name][block] = values
        return {
            **{name: given[name].array for name in self.spec.defining_bins},
            **outputs,
            **issued,
            **{name: _labelled(issued[name], STATUSES) for name in self._statuses},
            "calibration_id": _labelled(np.zeros(rows, np.int8), [self.id]),
        }

    def _spelled(self, name: str) -> str:
        return folded(name) if self.spec.is_predicted(name) else name

    def _run_models(self, given: Mapping[str, pd.Series]) -> dict[str, NDArray]:
        if not self._models:
            return {}
        features, kinds = {}, self._context["column_types"]
        others: dict[str, NDArray] = {}
        for name in self.spec.model_features:
            if name not in kinds:
                raise ConformalError(
                    f"This calibration does not record the type of '{name}'. Calibrate again."
                )
            features[name], rest = as_feature(
                given[name], name, kinds[name], self._context["time_zone"]
            )
            others |= {} if rest is None else {name: rest}
        dates = {name for name in features if kinds[name] == "date"}
        with executor_errors():
            return predict_all(self._models, features, others, dates, probe=True)


def _is_column(value: Any, kind: str) -> bool:
    """One row's value of an array feature is a list too, but not of lists."""
    if not isinstance(value, _COLUMNS):
        return False
    return not kind.startswith(("array", "vector")) or any(
        isinstance(v, _COLUMNS) for v in _series(value)
    )


def _series(values: Any) -> pd.Series:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        is_coded = pa.types.is_dictionary(values.type)
        return values.to_pandas() if is_coded else pd.Series(pd.arrays.ArrowExtensionArray(values))
    # As objects, a list's long integers survive a None among them.
    is_list = isinstance(values, list | tuple) or np.ndim(values) > 1
    return pd.Series(list(values), dtype=object) if is_list else pd.Series(values)


def _labelled(codes: NDArray, labels: Iterable[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, list(labels), validate=False)
