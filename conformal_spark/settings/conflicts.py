"""Settings that are each valid, but do not go together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from conformal_spark.settings.names import OVERALL, folded, grouping_name
from conformal_spark.settings.roles import METHOD_ROLES, ROLES, ModelRef, output_column, sources_in

if TYPE_CHECKING:
    from conformal_spark.settings.spec import Spec


def conflicts(spec: "Spec") -> Iterator[str]:
    """One message for each."""
    for check in (_of_roles, _of_columns, _of_groups, _of_promises):
        yield from check(spec)


def _of_roles(spec: "Spec") -> Iterator[str]:
    for role in METHOD_ROLES[spec.method]:
        if getattr(spec, role) is None:
            yield f"method {spec.method} needs `{role}`. Set it to a column or a model."
    for role in ROLES:
        setting = getattr(spec, role)
        if isinstance(setting, tuple) and len(setting) != len(spec.alphas):
            yield f"`{role}` lists {len(setting)}. Give one for each alpha, in their order."
        if role != "scale" and any(getattr(one, "learn_from", ()) for one in sources_in(setting)):
            yield f"only `scale` can have `learn_from`. Give `{role}` a column or a model."


def _of_columns(spec: "Spec") -> Iterator[str]:
    predicted_from = list(spec.features)
    for role in ROLES:
        for source in sources_in(getattr(spec, role)):
            if not isinstance(source, ModelRef):
                predicted_from.append(source)
                continue
            predicted_from += [*source.features, *source.learn_from]
            if output_column(role) in (*source.features, *source.learn_from):
                yield f"the {role} model cannot read its own output. Rename that column."
    binned = [bins.of for bins in spec.bins.values()]
    made = [*spec.derive, *spec.bins]
    known_in_advance = [*spec.key_columns, *spec.discover, *made, *binned, *predicted_from]
    if folded(spec.label) in map(folded, known_in_advance):
        yield (
            f"the label '{spec.label}' is also used as a group, segment, feature, derived "
            "column or prediction. Those must be known at prediction time: remove it there."
        )
    for name in spec.bins:
        if [*map(folded, [*made, *binned, *predicted_from])].count(folded(name)) > 1:
            yield (
                f"bins.{name} is also a feature, a role, a derived column or binned. Bins only "
                "group rows: give it a name of its own, or use `derive`."
            )


def _of_groups(spec: "Spec") -> Iterator[str]:
    for grouping in (spec.group_by, *spec.also_protect, *spec.segments):
        if len(set(map(folded, grouping))) < len(grouping):
            yield f"[{', '.join(grouping)}] repeats a column. List each once."
        if grouping == (OVERALL,) or any("," in name for name in grouping):
            yield (
                f"'{grouping_name(grouping)}' cannot name a group column. Write several "
                "columns as a list, [a, b], or give the column another name under `derive`."
            )


def _of_promises(spec: "Spec") -> Iterator[str]:
    floor, ceiling = spec.bounds
    if floor is not None and ceiling is not None and floor >= ceiling:
        yield "bounds must be [lowest, highest]. Put the smaller number first."
    if spec.whole_numbers and any(end and end % 1 for end in spec.bounds):
        yield "with `whole_numbers`, bounds must be whole too. Round them inward."
    if spec.small_groups == "pool" and spec.delta is not None:
        yield (
            "`small_groups: pool` with `delta` has no guarantee: the pool is not an "
            "independent sample of the rows that it serves. Remove one of the two."
        )
