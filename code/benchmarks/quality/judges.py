"""The local judges against people's labels. Their own reports say more."""

from contextlib import closing

import nugget_judge
import verifier
from measuring import Row, Section, Setting

from trec_rag.core.storage.cache import Cache
from trec_rag.models.embedder import CachedEmbedder


def agreement(setting: Setting) -> Section:
    support = verifier.held_out_figures(setting.data, setting.lasting)
    with closing(Cache(setting.lasting)) as cache:
        nist, haystack = nugget_judge.read_labels(setting.data, CachedEmbedder(cache))
    short, long = nugget_judge.held_out(nist, haystack)
    agreed, kappa = nugget_judge.agreement(short, nist)
    ours, gpt_4o = (nugget_judge.agreement(each, haystack)[0] for each in (long, haystack.gpt_4o))
    rows = [
        Row(
            "Support verifier, agreement with NIST",
            f"{support.agreement:.1%}, κ {support.kappa:.2f}",
            "",
            "",
            "≥ 70%, κ ≥ 0.50",
            support.agreement >= 0.7 and support.kappa >= 0.5,
        ),
        Row(
            "A changed number, name or negation still called full support",
            f"{support.worst_still_full:.1%}, for the worst kind",
            "",
            "",
            "none",
            not support.worst_still_full,
        ),
        Row(
            "Nugget judge, agreement with NIST on short nuggets",
            f"{agreed:.1%}, κ {kappa:.2f}; τ {nugget_judge.system_tau(short, nist):.2f} on systems",
            f"Always not supported {(nist.grade == 0).mean():.1%}",
            "",
            "≥ 66%",
            agreed >= 0.66,
        ),
        Row(
            "Nugget judge, agreement with people on long facts",
            f"{ours:.1%}",
            f"GPT-4o {gpt_4o:.1%}",
            "",
            "≥ 66%",
            ours >= 0.66,
        ),
    ]
    method = (
        "**Judges.** Each topic is judged with weights fitted on the others. See "
        "[the verifier](verifier.md) and [the nugget judge](nugget-judge.md)."
    )
    return Section(rows, method)
