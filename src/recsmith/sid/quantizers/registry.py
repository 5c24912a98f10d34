"""The built-in quantizers by name."""

from recsmith.core.errors import unknown_name
from recsmith.core.settings import Settings
from recsmith.sid.quantizers.base import BuiltInQuantizer
from recsmith.sid.quantizers.opq import OPQ
from recsmith.sid.quantizers.random_codes import RandomCodes
from recsmith.sid.quantizers.rq_kmeans import RQKMeans
from recsmith.sid.quantizers.rq_vae import RQVAE

_BUILT_IN: tuple[type[BuiltInQuantizer[Settings]], ...] = (RQKMeans, RQVAE, OPQ, RandomCodes)
QUANTIZERS = {quantizer.kind: quantizer for quantizer in _BUILT_IN}


def quantizer_type(kind: str) -> type[BuiltInQuantizer[Settings]]:
    if kind not in QUANTIZERS:
        raise unknown_name("quantizer", kind, QUANTIZERS)
    return QUANTIZERS[kind]
