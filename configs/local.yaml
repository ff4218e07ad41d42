# The defaults, on the packaged sample. Point the two paths at your own files.
experiment: {id: local}
topics: {path: code/trec_rag/sample/topics.tsv}
retrieval: {corpus: code/trec_rag/sample/corpus}
