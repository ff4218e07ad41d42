"""Pairwise battles between answer files, and Bradley-Terry ratings."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from trec_rag.core.chat import Chat
from trec_rag.core.errors import InputError
from trec_rag.evaluation.formats.answers import AnswersFile, experiment_topics, open_answers
from trec_rag.evaluation.judging.judge import PROMPTS, Judge, Judging
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of
from trec_rag.evaluation.topics import refuse_different_topics, scored_topics, subset_note

_CENTRE, _SCALE = 1000, 400
_RESAMPLES, _ITERATIONS = 1000, 500
_POINTS = {"first": 1.0, "tie": 0.5, "second": 0.0}
# The first file's points when an answer is missing, keyed by whether each file has an answer.
_FORFEITS = {(True, False): 1.0, (False, False): 0.5, (False, True): 0.0}
Wins = NDArray[np.float64]


class Battle(BaseModel):
    better: Literal["first", "second", "tie"]


class Arena(Evaluation):
    """`metrics` holds each file's rating, and `topics` each file's share of a topic's points."""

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
    answers: Sequence[str | Path],
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Arena:
    """Rate answer files by a chat model's preferences, with every pair judged in both orders.

    >>> judge = Judge(model="openrouter:NAME", run=True)
    >>> print(evaluate_arena(["outputs/old", "outputs/new"], judge=judge))

    Args:
        answers: Two or more answers files, or experiments' folders or configs.
        topics: The topics to judge. By default the experiments', or else all that are answered.
        judge: A chat model.
    """
    files = [open_answers(each) for each in answers]
    paths = [file.path for file in files]
    if len({path.resolve() for path in paths}) < max(2, len(paths)):
        raise InputError("An arena needs two or more different answer files.")
    names = [next(iter(file.by_topic.values())).run_id for file in files]
    if not all(names) or len(set(names)) < len(names):
        names = list(map(str, paths))
    answered = dict.fromkeys(id for file in files for id in file.by_topic)
    ids = scored_topics(answered, topics, "The arena", experiment_topics(files))
    refuse_different_topics(experiment_topics(files), ids)
    pairs = [(t, a, b) for t in range(len(ids)) for a, b in combinations(range(len(files)), 2)]
    battles = {
        (t, first, second): _battle(ids[t], files[a], files[b], swapped=first == b)
        for t, a, b in pairs
        if files[a].has_answer(ids[t]) and files[b].has_answer(ids[t])
        for first, second in ((a, b), (b, a))
    }
    with Judging(judge) as judging:
        points = judging.label_each(battles, _ask)
    # wins[topic, a, b] is a's points against b, out of one for both orders together.
    wins, flips, judged = np.zeros((len(ids), len(files), len(files))), 0, 0
    for t, a, b in pairs:
        if (t, a, b) not in battles:
            share = _FORFEITS[files[a].has_answer(ids[t]), files[b].has_answer(ids[t])]
        elif (forward := points[t, a, b]) is None or (backward := points[t, b, a]) is None:
            continue
        else:
            share, judged = (forward + 1 - backward) / 2, judged + 1
            if forward != 1 - backward:
                flips += 1
        wins[t, a, b], wins[t, b, a] = share, 1 - share
    games = (wins + wins.transpose(0, 2, 1)).sum(2)
    rated = games.sum(0) > 0 if judged or judging.complete else np.zeros(len(files), bool)
    overall, bounds = ratings(wins.sum(0)), _intervals(wins)
    shares: dict[str, Scores] = {
        id: {
            name: wins[t, n].sum() / games[t, n] if games[t, n] else None
            for n, name in enumerate(names)
        }
        for t, id in enumerate(ids)
    }
    notes = []
    if judged:
        notes.append(f"The verdict changed with the order in {flips:,} of {judged:,} pairs.")
    notes += subset_note(ids, answered, "the answers")
    if forfeits := sum(pair not in battles for pair in pairs):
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
    """Fit Bradley-Terry ratings by the MM algorithm, over the last two axes of `wins`.

    A tie is half a win each. The prior is one tie per pair, so an unbeaten file's rating is finite.
    """
    wins = wins + prior * (1 - np.eye(wins.shape[-1]))
    games, strength = wins + wins.swapaxes(-1, -2), np.ones(wins.shape[:-1])
    for _ in range(_ITERATIONS):
        strength = wins.sum(-1) / (games / (strength[..., None] + strength[..., None, :])).sum(-1)
        strength /= np.exp(np.log(strength).mean(-1, keepdims=True))
    found: Wins = _CENTRE + _SCALE * np.log10(strength)
    return found


def _intervals(wins: Wins) -> Wins:
    """The 95% bounds of each rating, by a Bayesian bootstrap over the topics.

    The prior is resampled too, so a file that won every battle still gets an interval.
    """
    random = np.random.default_rng(0)
    resampled = np.einsum("rt,tab->rab", random.exponential(size=(_RESAMPLES, len(wins))), wins)
    drawn = ratings(resampled, random.gamma(0.5, size=resampled.shape))
    return np.percentile(drawn, [2.5, 97.5], axis=0)


def _battle(id: str, one: AnswersFile, other: AnswersFile, swapped: bool) -> dict[str, str]:
    a, b = one.by_topic[id], other.by_topic[id]
    if a.narrative.split() != b.narrative.split() or not a.narrative:
        raise InputError(f"The files give different narratives, or none, for topic '{id}'.")
    first, second = (b, a) if swapped else (a, b)
    return {"narrative": a.narrative, "first": first.text, "second": second.text}


def _ask(chat: Chat, battle: dict[str, str]) -> float:
    return _POINTS[chat.ask(PROMPTS("battle"), battle, Battle).better]
