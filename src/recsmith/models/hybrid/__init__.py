"""The hybrid: a learned ranker over the scores of a base model and of the rules of thumb."""
