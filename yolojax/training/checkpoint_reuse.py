"""Runs that differ only in how they are scored have the same weights, so only one of them need train."""

import logging
import uuid
from collections.abc import Iterable

from yolojax import filesystem
from yolojax.config.keys import filter_by_scope
from yolojax.config.schema import KeyScope
from yolojax.config.user_code import compute_stored_digests
from yolojax.store import checkpoints
from yolojax.store.frozen_weights import save_frozen_weights
from yolojax.store.run_directory import RunDirectory
from yolojax.training.plan import Plan

log = logging.getLogger(__name__)


def copy_equivalent_checkpoint(plan: Plan, run: RunDirectory, candidates: Iterable[RunDirectory]) -> None:
    """Gives `run`, if it has no checkpoint, the last one of the first finished candidate that trains like `plan`."""
    identity = plan.identity
    for source in () if checkpoints.list_checkpoints(run.checkpoints) else candidates:
        try:
            if not (summary := source.read_summary()) or identity.list_differences(source):
                continue
            record, rows = source.read_record(), source.read_metrics()
            stored, current = compute_stored_digests(record), identity.code_digests
            if filter_by_scope(stored, KeyScope.TRAINING) != filter_by_scope(current, KeyScope.TRAINING):
                continue  # `list_differences` assumes that unrecorded modules are unchanged.
            state, frozen = checkpoints.read_state(source, identity.steps, *plan.state_shapes)
        except Exception as error:  # Damage can surface as almost any exception.
            log.warning("The weights of %s are not used (%s).", source.path, checkpoints.describe_error(error))
            continue
        log.info("Scoring the weights of %s again.", source.path)
        run_id = run.read_record()["id"] if run.contains_run() else uuid.uuid4().hex[:16]
        filesystem.write_json(run.record_file, {**record, "id": run_id})
        score_names = {"split", *summary["metrics"]}  # The source's scores follow its own scoring keys.
        run.write_metrics([{name: value for name, value in row.items() if name not in score_names} for row in rows])
        checkpoints.save_state(run, state, save_frozen_weights(run, frozen))
        return
