"""How a step uses an input's columns. Text has no types, so this decides them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from conformal_spark.settings.names import folded
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.columns import kind_of
from conformal_spark.spark.context import Context


@dataclass(frozen=True)
class Needs:
    numbers: Sequence[str] = ()
    keys: Sequence[str] = ()
    values: Sequence[str] = ()  # features and searched columns: of any type
    derive: Mapping[str, str] = field(default_factory=dict)
    derived_keys: Sequence[str] = ()
    settled: Mapping[str, str] = field(default_factory=dict)  # kinds that the calibration fixed
    stored: Mapping[str, str] | None = None  # in scoring: the types of earlier runs' intervals
    whole: Sequence[str] = ()  # in calibration: the integers among those, so that 03 stays 3

    @property
    def required(self) -> list[str]:
        return [*self.numbers, *self.keys, *self.values]


def underived(spec: Spec, names: Iterable[str]) -> list[str]:
    """Those of the columns that the input itself must have."""
    made = set(map(folded, [*spec.derive, *spec.bins]))
    return [name for name in names if folded(name) not in made and not spec.is_predicted(name)]


def needs_of(
    spec: Spec, *, labelled: bool, audited: bool = False, context: Context | None = None
) -> Needs:
    """`spec` lists each model's features."""
    numbers = [source for source in spec.roles.values() if isinstance(source, str)]
    numbers += [bins.of for bins in spec.bins.values()]
    calibrated = [context.column_types, context.derive_types, context.key_types] if context else []
    return Needs(
        numbers=underived(spec, [spec.label] * labelled + numbers),
        keys=underived(spec, spec.key_columns if audited else spec.group_columns),
        values=underived(spec, [*spec.model_features, *(spec.discover if audited else ())]),
        derive=spec.derive,
        derived_keys=spec.key_columns,
        settled={folded(name): kind_of(kind) for one in calibrated for name, kind in one.items()},
    )
