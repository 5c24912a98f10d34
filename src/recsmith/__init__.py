"""Train next-item recommenders and compare them honestly.

The names in `__all__` are the public interface. They are imported on first use, so that reading a log or scoring
predictions never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsmith.core.version import VERSION

if TYPE_CHECKING:
    from recsmith.core.catalogue import Catalogue as Catalogue
    from recsmith.core.dataset import Dataset as Dataset
    from recsmith.core.errors import InputError as InputError
    from recsmith.core.errors import RecsmithError as RecsmithError
    from recsmith.core.quantizer import Quantizer as Quantizer
    from recsmith.core.recommender import Recommender as Recommender
    from recsmith.core.semantic_ids import SemanticIds as SemanticIds
    from recsmith.core.split import Queries as Queries
    from recsmith.core.split import Split as Split
    from recsmith.data.loading import load as load
    from recsmith.embedding.embed import embed as embed
    from recsmith.evaluation.comparison import compare as compare
    from recsmith.evaluation.evaluator import evaluate as evaluate
    from recsmith.evaluation.online import online as online
    from recsmith.evaluation.result import Evaluation as Evaluation
    from recsmith.evaluation.scoring import score as score
    from recsmith.experiment.sweep import sweep_sids as sweep_sids
    from recsmith.io.tables.options import reading as reading
    from recsmith.models.generative.generator import Generator as Generator
    from recsmith.models.generative.generator_lm import GeneratorLM as GeneratorLM
    from recsmith.models.language.into_sasrec import SASRecDistilled as SASRecDistilled
    from recsmith.models.language.slmrec import SLMRec as SLMRec
    from recsmith.models.language.teacher import Student as Student
    from recsmith.models.language.teacher import Teacher as Teacher
    from recsmith.models.registry import load_model as load_model
    from recsmith.models.rules.item_knn import ItemKNN as ItemKNN
    from recsmith.models.rules.popularity import Popularity as Popularity
    from recsmith.models.sequential.bert4rec import BERT4Rec as BERT4Rec
    from recsmith.models.sequential.caser import Caser as Caser
    from recsmith.models.sequential.gru4rec import GRU4Rec as GRU4Rec
    from recsmith.models.sequential.hgn import HGN as HGN
    from recsmith.models.sequential.hstu import HSTU as HSTU
    from recsmith.models.sequential.sasrec import SASRec as SASRec
    from recsmith.models.sequential.sasrec import SASRecContent as SASRecContent
    from recsmith.parallel.distributed import together as together
    from recsmith.parallel.scale import scaling as scaling
    from recsmith.sid.bundle import SidBundle as SidBundle
    from recsmith.sid.commands import append_sids as append_sids
    from recsmith.sid.commands import build_sids as build_sids
    from recsmith.sid.commands import export_sids as export_sids
    from recsmith.sid.commands import inspect_sids as inspect_sids
    from recsmith.sid.sid_folders import append_sids_into as append_sids_into
    from recsmith.sid.sid_folders import build_sids_into as build_sids_into

__version__ = VERSION

_HOMES = {
    "BERT4Rec": "models.sequential.bert4rec",
    "Caser": "models.sequential.caser",
    "Catalogue": "core.catalogue",
    "Dataset": "core.dataset",
    "Evaluation": "evaluation.result",
    "GRU4Rec": "models.sequential.gru4rec",
    "Generator": "models.generative.generator",
    "GeneratorLM": "models.generative.generator_lm",
    "HGN": "models.sequential.hgn",
    "HSTU": "models.sequential.hstu",
    "InputError": "core.errors",
    "ItemKNN": "models.rules.item_knn",
    "Popularity": "models.rules.popularity",
    "Quantizer": "core.quantizer",
    "Queries": "core.split",
    "Recommender": "core.recommender",
    "RecsmithError": "core.errors",
    "SASRec": "models.sequential.sasrec",
    "SASRecContent": "models.sequential.sasrec",
    "SASRecDistilled": "models.language.into_sasrec",
    "SLMRec": "models.language.slmrec",
    "SemanticIds": "core.semantic_ids",
    "SidBundle": "sid.bundle",
    "Split": "core.split",
    "Student": "models.language.teacher",
    "Teacher": "models.language.teacher",
    "append_sids": "sid.commands",
    "build_sids": "sid.commands",
    "compare": "evaluation.comparison",
    "embed": "embedding.embed",
    "evaluate": "evaluation.evaluator",
    "export_sids": "sid.commands",
    "inspect_sids": "sid.commands",
    "load": "data.loading",
    "load_model": "models.registry",
    "online": "evaluation.online",
    "reading": "io.tables.options",
    "scaling": "parallel.scale",
    "together": "parallel.distributed",
    "build_sids_into": "sid.sid_folders",
    "append_sids_into": "sid.sid_folders",
    "score": "evaluation.scoring",
    "sweep_sids": "experiment.sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recsmith' has no attribute {name!r}")
    return getattr(import_module(f"recsmith.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
