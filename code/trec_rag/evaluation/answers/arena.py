"""Pairwise battles between answer files, and Bradley-Terry ratings."""

import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from trec_rag.core.chat import Chat
from trec_rag.core.errors import InputError
from trec_rag.evaluation.formats.answers import (
    SubmittedAnswer,
    experiment_topics,
    is_answered,
    population,
    population_note,
    read_answers,
    refuse_different_topics,
)
from trec_rag.evaluation.judging.judge import PROMPTS, Judge, Judging
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of

_CENTRE, _SCALE = 1000, 400
_RESAMPLES, _ITERATIONS = 1000, 500
_POINTS = {"first": 1.0, "tie": 0.5, "second": 0.0}
Wins = NDArray[np.float64]


class Battle(BaseModel):
    better: Literal["first", "second", "tie"]


class Arena(Evaluation):
    """`metrics` holds each file's rating, and `topics` its share of the points."""

    intervals: dict[str, tuple[float, float]]

    def rows(self) -> list[list[str]]:
        rows = [
            [name, "unavailable", self.unavailable[name]]
            if rating is None
            else [name, f"{rating:.0f}", "{:.0f} to {:.0f}".format(*self.intervals[name])]
            for name, rating in sorted(self.metrics.items(), key=lambda item: -(item[1] or 0))
        ]
        return [["answers", f"rating on {len(self.topics):,} topics", "95% interval"], *rows]


def evaluate_arena(
    answers: Sequence[str | os.PathLike[str]],
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Arena:
    paths = [Path(each) for each in answers]
    if len({path.resolve() for path in paths}) < max(2, len(paths)):
        raise InputError("An arena needs two or more different answer files.")
    files = [read_answers(path) for path in paths]
    names = [next(iter(file.values())).run_id for file in files]
    names = names if all(names) and len(set(names)) == len(names) else list(map(str, paths))
    answered, ran = dict.fromkeys(id for file in files for id in file), experiment_topics(*paths)
    ids = population(list(answered), topics, "The arena", ran)
    refuse_different_topics(ran, ids)
    pairs = [(t, a, b) for t in range(len(ids)) for a, b in combinations(range(len(files)), 2)]
    shown = {pair: _battles(ids[pair[0]], files[pair[1]], files[pair[2]]) for pair in pairs}
    with Judging(judge) as judging:
        verdicts = iter(
            judging.judge([[battle] for both in shown.values() for battle in both], _fight)
        )
    # wins[topic, a, b] is a's points against b, out of one for both orders together.
    wins, flips, judged = np.zeros((len(ids), len(files), len(files))), 0, 0
    for (topic, a, b), both in shown.items():
        points = [next(verdicts) for _ in both]
        if not both:
            share = (
                0.5 + (is_answered(ids[topic], files[a]) - is_answered(ids[topic], files[b])) / 2
            )
        elif points[0] is None or points[1] is None:
            continue
        else:
            share, judged = (points[0] + 1 - points[1]) / 2, judged + 1
            flips += points[0] != 1 - points[1]
        wins[topic, a, b], wins[topic, b, a] = share, 1 - share
    games = (wins + wins.transpose(0, 2, 1)).sum(2)
    rated = games.sum(0) > 0 if judged or judging.complete else np.zeros(len(files), bool)
    # The Bayesian bootstrap redraws the starting ties too, so a clean sweep is not certain.
    random = np.random.default_rng(0)
    resampled = np.einsum("rt,tab->rab", random.exponential(size=(_RESAMPLES, len(ids))), wins)
    bounds = np.percentile(
        ratings(resampled, random.gamma(0.5, size=resampled.shape)), [2.5, 97.5], axis=0
    )
    overall = ratings(wins.sum(0))
    shares: dict[str, Scores] = {
        id: {
            name: wins[t, n].sum() / games[t, n] if games[t, n] else None
            for n, name in enumerate(names)
        }
        for t, id in enumerate(ids)
    }
    notes = [f"The verdict changed with the order in {flips:,} of {judged:,} pairs."] * (judged > 0)
    notes += population_note(ids, answered, "the answers")
    if forfeits := sum(not both for both in shown.values()):
        notes.append(f"{forfeits:,} pairs were decided because an answer was missing or empty.")
    return Arena(
        kind="arena",
        complete=judging.complete,
        metrics={name: overall[n] if rated[n] else None for n, name in enumerate(names)},
        intervals={name: (bounds[0, n], bounds[1, n]) for n, name in enumerate(names) if rated[n]},
        unavailable={name: "no battle was judged" for n, name in enumerate(names) if not rated[n]},
        topics=shares,
        inputs=inputs_of(**dict(zip(names, paths, strict=True))),
        receipt=judging.receipt(),
        notes=(*notes, *judging.notes),
    )


def ratings(wins: Wins, prior: Wins | float = 0.5) -> Wins:
    """Bradley-Terry by minorization, over the last two axes. A tie is half a win for each.

    Each pair starts with one tie, so that an unbeaten file has a finite rating.
    """
    wins = wins + prior * (1 - np.eye(wins.shape[-1]))
    games, strength = wins + wins.swapaxes(-1, -2), np.ones(wins.shape[:-1])
    for _ in range(_ITERATIONS):
        strength = wins.sum(-1) / (games / (strength[..., None] + strength[..., None, :])).sum(-1)
        strength /= np.exp(np.log(strength).mean(-1, keepdims=True))
    found: Wins = _CENTRE + _SCALE * np.log10(strength)
    return found


def _battles(
    id: str, one: dict[str, SubmittedAnswer], other: dict[str, SubmittedAnswer]
) -> list[dict[str, str]]:
    """The two orders, or none if an answer is missing."""
    if not (is_answered(id, one) and is_answered(id, other)):
        return []
    a, b = one[id], other[id]
    if a.narrative.split() != b.narrative.split() or not a.narrative:
        raise InputError(f"The files give different narratives, or none, for topic '{id}'.")
    return [
        {"narrative": a.narrative, "first": x.text, "second": y.text} for x, y in ((a, b), (b, a))
    ]


def _fight(chat: Chat, batch: Sequence[dict[str, str]]) -> list[float]:
    return [_POINTS[chat.ask(PROMPTS("battle"), battle, Battle).better] for battle in batch]
