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
    from recsmith.data.tables.choices import reading as reading
    from recsmith.distill.into_sasrec import SASRecDistilled as SASRecDistilled
    from recsmith.distill.slmrec import SLMRec as SLMRec
    from recsmith.distill.teacher import Student as Student
    from recsmith.distill.teacher import Teacher as Teacher
    from recsmith.evaluation.evaluator import evaluate as evaluate
    from recsmith.evaluation.result import Evaluation as Evaluation
    from recsmith.experiment.comparison import compare as compare
    from recsmith.experiment.embedding import embed as embed
    from recsmith.experiment.online import online as online
    from recsmith.experiment.registry import load_model as load_model
    from recsmith.experiment.scoring import score as score
    from recsmith.experiment.sid_folders import append_sids_into as append_sids_into
    from recsmith.experiment.sid_folders import build_sids_into as build_sids_into
    from recsmith.experiment.sids import append_sids as append_sids
    from recsmith.experiment.sids import build_sids as build_sids
    from recsmith.experiment.sids import export_sids as export_sids
    from recsmith.experiment.sids import inspect_sids as inspect_sids
    from recsmith.experiment.sweep import sweep_sids as sweep_sids
    from recsmith.generative.generator import Generator as Generator
    from recsmith.generative.generator_lm import GeneratorLM as GeneratorLM
    from recsmith.jobs.scale import scaling as scaling
    from recsmith.models.bert4rec import BERT4Rec as BERT4Rec
    from recsmith.models.caser import Caser as Caser
    from recsmith.models.gru4rec import GRU4Rec as GRU4Rec
    from recsmith.models.hgn import HGN as HGN
    from recsmith.models.hstu import HSTU as HSTU
    from recsmith.models.item_knn import ItemKNN as ItemKNN
    from recsmith.models.popularity import Popularity as Popularity
    from recsmith.models.sasrec import SASRec as SASRec
    from recsmith.models.sasrec import SASRecContent as SASRecContent
    from recsmith.sid.bundle import SidBundle as SidBundle
    from recsmith.training.together import together as together

__version__ = VERSION

_HOMES = {
    "BERT4Rec": "models.bert4rec",
    "Caser": "models.caser",
    "Catalogue": "core.catalogue",
    "Dataset": "core.dataset",
    "Evaluation": "evaluation.result",
    "GRU4Rec": "models.gru4rec",
    "Generator": "generative.generator",
    "GeneratorLM": "generative.generator_lm",
    "HGN": "models.hgn",
    "HSTU": "models.hstu",
    "InputError": "core.errors",
    "ItemKNN": "models.item_knn",
    "Popularity": "models.popularity",
    "Quantizer": "core.quantizer",
    "Queries": "core.split",
    "Recommender": "core.recommender",
    "RecsmithError": "core.errors",
    "SASRec": "models.sasrec",
    "SASRecContent": "models.sasrec",
    "SASRecDistilled": "distill.into_sasrec",
    "SLMRec": "distill.slmrec",
    "SemanticIds": "core.semantic_ids",
    "SidBundle": "sid.bundle",
    "Split": "core.split",
    "Student": "distill.teacher",
    "Teacher": "distill.teacher",
    "append_sids": "experiment.sids",
    "build_sids": "experiment.sids",
    "compare": "experiment.comparison",
    "embed": "experiment.embedding",
    "evaluate": "evaluation.evaluator",
    "export_sids": "experiment.sids",
    "inspect_sids": "experiment.sids",
    "load": "data.loading",
    "load_model": "experiment.registry",
    "online": "experiment.online",
    "reading": "data.tables.choices",
    "scaling": "jobs.scale",
    "together": "training.together",
    "build_sids_into": "experiment.sid_folders",
    "append_sids_into": "experiment.sid_folders",
    "score": "experiment.scoring",
    "sweep_sids": "experiment.sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recsmith' has no attribute {name!r}")
    return getattr(import_module(f"recsmith.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
