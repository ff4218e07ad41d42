"""Reading answers, qrels and gold nuggets."""
