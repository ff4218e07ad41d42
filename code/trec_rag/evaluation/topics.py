"""Choosing the topics that an evaluation averages over."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from trec_rag.core.errors import InputError, listing, suggest

# For each file, the topics that were run for it.
TopicsByFile = Mapping[Path, Collection[str]]


def scored_topics(
    known: Collection[str],
    wanted: Sequence[str],
    source: object,
    experiments: TopicsByFile | None = None,
) -> list[str]:
    """Choose from the `known` topics of `source`: those wanted, else the experiments', else all."""
    chosen = as_list(wanted)
    for id in chosen:
        if id not in known:
            raise InputError(f"{source} has no topic '{id}'. {suggest(id, known)}")
    experiments = experiments or {}
    for path, own in experiments.items():
        if set(own).isdisjoint(known):
            raise InputError(
                f"No topic of {path} ({listing(own)}) is judged in {source} ({listing(known)}). "
                "Give this experiment's labels."
            )
    among = set(chosen or [id for own in experiments.values() for id in own] or known)
    return [id for id in known if id in among]


def refuse_different_topics(covered: TopicsByFile, scored: Sequence[str]) -> None:
    """Refuse files that cover different topics, since a topic never run would count as a loss."""
    for first, second in pairwise(covered):
        if unshared := [id for id in scored if (id in covered[first]) != (id in covered[second])]:
            raise InputError(
                f"{first} and {second} cover different topics; only one has "
                f"{listing(unshared)}. Run both on the same topics, or choose some with --topic."
            )


def subset_note(scored: Sequence[str], known: Collection[str], source: object) -> list[str]:
    """A note, if the means are not over all the topics that `source` knows."""
    if len(scored) == len(known):
        return []
    return [f"Scored on {len(scored):,} of the {len(known):,} topics in {source}."]


def as_list(names: Sequence[str]) -> list[str]:
    """Accept a single name as well as a sequence of names."""
    return [names] if isinstance(names, str) else list(map(str, names))
