"""The language-model teacher and its distilled student (SLMRec)."""
