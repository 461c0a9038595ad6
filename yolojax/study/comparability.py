"""Checks that a study's arms differ only in their varied settings, and that its data sets are distinct."""

from collections.abc import Hashable, Sequence
from itertools import combinations

from yolojax.errors import InputError
from yolojax.training.plan import Plan


def require_distinct_data(plans: Sequence[tuple[str | None, Plan]]) -> None:
    """`plans` are the data source and the plan of one arm in each block."""
    for (first_source, first), (second_source, second) in combinations(plans, 2):
        if first.data.eval.fingerprint == second.data.eval.fingerprint:
            raise InputError(f"{first_source} and {second_source} hold the same data, which would count twice.")


def require_comparable_arms(plans: Sequence[tuple[str, Plan]]) -> None:
    """`plans` are the name and the plan of each candidate in one block."""
    first_name, first = plans[0]
    inherited = {
        (plan.pretrained.record["weights_sha256"], plan.pretrained.submodules)
        for _, plan in plans
        if plan.pretrained and plan.config.train.inherit_neck
    }
    if len(inherited) > len(dict(inherited)):
        raise InputError("Only some arms fit their trunk's trained neck. To be fair, set train.inherit_neck=false.")
    names_by_effect: dict[Hashable, str] = {}
    inputs_by_request: dict[Hashable, tuple[str, str]] = {}
    for name, plan in plans:
        if not plan.data.eval.is_like(first.data.eval):
            raise InputError(f"Arms {first_name} and {name} are scored on different images. Fix data.eval_split.")
        if plan.data.eval_groups != first.data.eval_groups:
            raise InputError(f"Arms {first_name} and {name} group their evaluation images differently. Fix data.group.")
        request = plan.requested.image_size, plan.requested.tile, plan.requested.auto_side, plan.requested.auto_zoom
        actual = f"image_size={plan.config.image_size} with tile={plan.config.tile}"
        earlier_name, expected = inputs_by_request.setdefault(request, (name, actual))
        if expected != actual:
            raise InputError(
                f"Arms {earlier_name} and {name} would also differ in their input: {expected}, against {actual}."
                " Set both keys."
            )
        effect = (*plan.list_effective_settings(), plan.data.train.fingerprint)
        if duplicate := names_by_effect.get(effect):
            raise InputError(f"Arms {duplicate} and {name} would be identical: nothing reads their difference.")
        names_by_effect[effect] = name
