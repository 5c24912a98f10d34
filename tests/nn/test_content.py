import logging

import numpy as np
import polars as pl
import pytest

from recsmith.nn.text_encoder import whiten
from recsmith.nn.vector_cache import encode_with_cache


def test_whitening_evens_out_the_directions_that_vary():
    vectors = np.random.default_rng(0).normal(5, [100, 10, 1, 0], size=(4000, 4))
    np.testing.assert_allclose(np.cov(whiten(vectors, 8).T), np.diag([1, 1, 1, 0]) / 3, atol=0.02)


def test_whitening_turns_constant_vectors_into_zeros():
    assert not whiten(np.ones((20, 4)), 8).any()


@pytest.mark.parametrize("quiet", [False, True])
def test_only_new_keys_are_encoded(tmp_path, caplog, monkeypatch, quiet):
    logger = logging.getLogger("recsmith")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, logger.name)
    encoded = []

    def encode_numbers(numbers):
        def encode(indices):
            encoded.extend(numbers[indices].tolist())
            return numbers[indices, None].astype(np.float32)

        return encode_with_cache(pl.Series(numbers).cast(pl.String), encode, tmp_path, "numbers", 2, quiet=quiet)

    encode_numbers(np.array([1, 2, 3]))
    vectors = encode_numbers(np.array([5, 3, 4, 1]))
    assert vectors[:, 0].tolist() == [5, 3, 4, 1]
    assert encoded == [1, 2, 3, 5, 4]
    if quiet:
        assert caplog.messages == []
    else:
        assert "2 of 4 numbers were encoded before." in caplog.messages
