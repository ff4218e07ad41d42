from trec_rag.core.answers import Answer
from trec_rag.core.evidence import Handoff
from trec_rag.runner.stage import Stage
def write(handoff: Handoff) -> Answer:
    return Answer(topic=handoff.topic, sentences=())
STAGE = Stage("answer", write, version=1)
