"""SLMRec's block-wise terms. Both take states of shape (events, blocks, width)."""

from torch import Tensor
from torch.nn import functional


def block_ends(layers: int, blocks: int) -> list[int]:
    """After how many layers each block ends, when they are cut as evenly as they allow."""
    return [layers * block // blocks for block in range(1, blocks + 1)]


def cosine_term(student: Tensor, teacher: Tensor) -> Tensor:
    """One minus the mean cosine."""
    return 1 - functional.cosine_similarity(student, teacher, dim=-1).mean()


def norm_term(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean squared distance, as a share of the teacher's mean squared norm at the same block.

    Unscaled, it starts thousands of times larger than the cross-entropy and drowns it.
    """
    distances, norms = (values.square().sum(dim=-1).mean(dim=0) for values in (student - teacher, teacher))
    return (distances / norms.clamp(min=1e-12)).mean()
