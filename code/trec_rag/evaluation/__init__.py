"""Scores for runs and answers. It reads what is finished, and nothing reads it."""

from importlib import import_module
from typing import Any

_MODULES = {
    "Evaluation": "result",
    "Judge": "judging",
    "compare_runs": "comparison",
    "evaluate_arena": "arena",
    "evaluate_coverage": "coverage",
    "evaluate_nuggets": "nuggets",
    "evaluate_rubrics": "rubrics",
    "evaluate_run": "ranking",
    "evaluate_support": "support",
    "export_ragdoll": "ragdoll",
    "import_ragdoll": "ragdoll",
    "judge_run": "grading",
}
__all__ = list(_MODULES)


# Each loads on first use, since scoring a run needs none of the judges' libraries.
def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
