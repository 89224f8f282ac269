"""The passes, in the order in which they are tried."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchbisect.investigation.shrinking.passes import (
    classes,
    deleting,
    inlining,
    processes,
    simplifying,
    unwrapping,
    values,
)
from torchbisect.investigation.shrinking.script import Rewrite, Script


class Pass(NamedTuple):
    """One way to make a script smaller, and how its edits are used."""

    edits: Callable[[Script], Iterator[Rewrite]]
    needs_watching: bool = False
    """Whether it reads what a run of the script has shown: `Script.watched`."""
    needs_a_good_side: bool = False
    """Whether it could make a sound script fail with the same message. Only a side that must pass rules that out."""
    sweeps: bool = False
    """Whether what an edit leaves without a use goes too, calls included. Such an edit must save a line."""
    saves: float = 0
    """The fewest lines that an edit must save, to be worth a trial at this place in the order."""
    at_once: bool = False
    """Whether all of its edits are made one after another, and tried as one. It suits edits that seldom fail."""


PASSES = (
    # Each of these can remove most of a script in one trial, or make the later trials quick.
    Pass(processes.run_in_one_process, needs_a_good_side=True),
    Pass(simplifying.drop_compiling),
    Pass(values.failing_call_alone, needs_watching=True),
    Pass(deleting.cut_unrun, needs_watching=True),
    Pass(deleting.delete_idle_definitions, needs_watching=True),
    Pass(unwrapping.take_the_branches_taken, needs_watching=True),
    Pass(deleting.keep_what_the_failure_reads),
    Pass(unwrapping.run_loops_once),
    Pass(simplifying.run_one_round, needs_a_good_side=True),
    Pass(values.failing_function_alone, needs_watching=True),
    Pass(values.values_for_failing_inputs, needs_watching=True, sweeps=True),
    Pass(deleting.delete_reports, sweeps=True),
    Pass(values.values_for_settings, needs_watching=True, sweeps=True),
    Pass(values.values_for_assignments, needs_watching=True, sweeps=True, saves=4),
    Pass(values.values_for_datasets, needs_watching=True, sweeps=True),
    Pass(simplifying.drop_annotations, sweeps=True),
    Pass(inlining.inline_functions, at_once=True),
    Pass(classes.use_base_classes, needs_a_good_side=True, sweeps=True),
    Pass(classes.use_parts, needs_a_good_side=True, sweeps=True),
    Pass(classes.use_wrapped_lists),
    Pass(classes.share_objects, needs_a_good_side=True),
    Pass(classes.inline_members, at_once=True),
    Pass(inlining.split_assignments, at_once=True),
    Pass(inlining.merge_first_updates, at_once=True),
    Pass(inlining.inline_aliases, at_once=True),
    Pass(classes.attributes_to_variables, sweeps=True),
    Pass(unwrapping.unwrap_surroundings, at_once=True),
    Pass(values.values_for_settings, needs_watching=True),
    Pass(deleting.delete_unread_attributes),
    Pass(simplifying.drop_options, needs_a_good_side=True),
    Pass(deleting.empty_hooks, sweeps=True),
    Pass(deleting.delete_runs),
    # These save a few lines at a time.
    Pass(deleting.delete_statements),
    Pass(unwrapping.unwrap_blocks),
    Pass(inlining.inline_functions),
    Pass(classes.inline_methods),
    Pass(classes.inline_constructors),
    Pass(classes.dissolve_classes, sweeps=True),
    Pass(classes.drop_constructors, sweeps=True),
    Pass(unwrapping.drop_decorators),
    Pass(values.values_for_variables, needs_watching=True, sweeps=True),
    Pass(values.values_for_expressions, needs_watching=True, sweeps=True),
    Pass(simplifying.drop_unread_parameters, sweeps=True),
    Pass(simplifying.drop_arguments, needs_a_good_side=True, sweeps=True),
    Pass(simplifying.drop_steps, needs_a_good_side=True, sweeps=True),
    Pass(inlining.split_assignments),
    Pass(inlining.merge_first_updates),
    Pass(deleting.delete_unlikely_statements),
    Pass(inlining.share_imports, at_once=True),
    Pass(inlining.inline_nearby_variables, at_once=True),
    Pass(inlining.share_imports),
    Pass(inlining.inline_variables),
    # These only make lines simpler, which is no reason to put made-up values in place of the user's.
    Pass(deleting.delete_unread_imports),
    Pass(inlining.drop_unread_targets),
    Pass(simplifying.drop_annotations),
    Pass(simplifying.drop_unread_parameters),
    Pass(simplifying.drop_arguments, needs_a_good_side=True),
    Pass(simplifying.drop_steps, needs_a_good_side=True),
)

CLOSING_PASSES = (
    Pass(deleting.delete_unread_attributes, at_once=True),
    Pass(inlining.inline_functions, at_once=True),
    Pass(inlining.merge_first_updates, at_once=True),
    Pass(inlining.share_imports, at_once=True),
    Pass(inlining.inline_nearby_variables, at_once=True),
)
"""Those that are tried when the time is up. Each is one candidate, and seldom changes what the script does."""
