"""The sealed input of answer writing."""
