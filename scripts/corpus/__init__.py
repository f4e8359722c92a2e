"""The stages of build_corpus.py."""
