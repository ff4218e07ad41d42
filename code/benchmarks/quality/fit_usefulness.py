"""Fits the four weights of a document's chance of being useful: `fit_usefulness.py DATA`."""

import json
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
from measuring import LASTING, Setting
from sklearn.linear_model import LogisticRegression
from systems import crowded, run, sample

import trec_rag
from trec_rag.core.records.retrieval import SearchResult
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.submission.usefulness import WEIGHTS_FILE, TopicDocuments, UsefulnessFeatures
from trec_rag.workflows.services import Services

# With this budget, a haystack topic has far more relevant documents than a lane scores.
SHALLOW = {"passage.scoring_budget": 16}
BLOCKS = 3


def labelled(setting: Setting, collection: str, least_grade: int, jobs: list[tuple[list, dict]]):
    grades, features, useful = read_qrels(setting.data / collection / "qrels.txt").grades, [], []
    for topics, overrides in jobs:
        config = trec_rag.load_config(setting.config(collection, "fit", topics), overrides)
        cut = config.passage.chunk_max_characters, config.passage.chunk_overlap_characters
        corpus = Services(config, False).corpus
        for id, search in run(setting, collection, topics, overrides).results(SearchResult).items():
            for documents, block in islice(TopicDocuments(search, corpus, *cut).blocks(0), BLOCKS):
                features.append(np.array(block).T)
                useful += [grades[id].get(each, 0) >= least_grade for each in documents]
    # Each collection counts the same, however many relevant documents it has.
    return np.vstack(features), useful, np.full(len(useful), 1000 / sum(useful))


def main() -> None:
    with TemporaryDirectory() as scratch:
        setting = Setting(Path(sys.argv[1]).absolute(), Path(scratch), LASTING)
        parts = [
            labelled(setting, "haystack", 2, [(topics, own | budget) for topics, own in jobs])
            for jobs in ([(setting.topics("haystack"), {})], list(crowded(setting, 2)))
            for budget in ({}, SHALLOW)
        ]
        for name in ("cisi", "msrs-story"):
            parts.append(labelled(setting, name, 1, [(sample(setting, name), {})]))
    model = LogisticRegression(C=100, max_iter=500)
    model.fit(*map(np.concatenate, zip(*parts, strict=True)))
    fitted = np.r_[model.coef_[0], model.intercept_].round(3).tolist()
    weights = dict(zip([*UsefulnessFeatures._fields, "bias"], fitted, strict=True))
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")
    print(weights)


if __name__ == "__main__":
    main()
