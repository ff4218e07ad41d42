"""Evaluation of finished runs and answers. No pipeline stage depends on its scores."""

from importlib import import_module
from typing import Any

_MODULES = {
    "Evaluation": "result",
    "Judge": "judging.judge",
    "compare_runs": "comparison",
    "evaluate_arena": "answers.arena",
    "evaluate_coverage": "answers.coverage",
    "evaluate_nuggets": "nuggets",
    "evaluate_rubrics": "rubrics",
    "evaluate_run": "ranking",
    "evaluate_support": "support",
    "export_ragdoll": "ragdoll",
    "import_ragdoll": "ragdoll",
    "judge_run": "retrieval.grading",
}
__all__ = list(_MODULES)


# Names are imported on first use, since scoring a run needs none of the judges' libraries.
def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
