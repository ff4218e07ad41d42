import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_a_run_is_scored_without_pytrec_eval_which_has_no_wheel_for_linux_on_arm():
    Path("run").write_text("1 Q0 x 1 2 r\n1 Q0 a 2 1 r\n")
    Path("qrels").write_text("1 0 a 1\n")
    program = (
        "import sys; sys.modules.update(pytrec_eval=None, ir_measures=None);"
        "from trec_rag.evaluation.ranking import evaluate_run;"
        "print(evaluate_run('run', 'qrels').model_dump_json())"
    )
    metrics = json.loads(subprocess.check_output([sys.executable, "-c", program]))["metrics"]
    assert (metrics["map"], metrics["ndcg@10"]) == pytest.approx((0.5, 0.6309), abs=1e-4)
