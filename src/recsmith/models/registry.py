"""The built-in models by name."""

from pathlib import Path

from recsmith.core.errors import InputError, unknown_name
from recsmith.io.folders import MODEL
from recsmith.models.base import Model
from recsmith.models.generative.generator import Generator
from recsmith.models.generative.generator_lm import GeneratorLM
from recsmith.models.language.inner import TeacherInner
from recsmith.models.language.into_sasrec import SASRecDistilled
from recsmith.models.language.slmrec import SLMRec
from recsmith.models.language.teacher import Student, Teacher
from recsmith.models.rules.item_knn import ItemKNN
from recsmith.models.rules.popularity import Popularity
from recsmith.models.sequential.bert4rec import BERT4Rec
from recsmith.models.sequential.caser import Caser
from recsmith.models.sequential.gru4rec import GRU4Rec
from recsmith.models.sequential.hgn import HGN
from recsmith.models.sequential.hstu import HSTU
from recsmith.models.sequential.sasrec import SASRec, SASRecContent
from recsmith.training.settings import ModelSettings

_CHEAPEST_FIRST: tuple[type[Model[ModelSettings]], ...] = (
    Popularity,
    ItemKNN,
    SASRec,
    GRU4Rec,
    Caser,
    HGN,
    HSTU,
    BERT4Rec,
    SASRecContent,
    Generator,
    GeneratorLM,
    Student,
    Teacher,
    TeacherInner,
    SLMRec,
    SASRecDistilled,
)
KINDS = {model.kind: model for model in _CHEAPEST_FIRST}
DEFAULT_MODELS = ("popularity", "sasrec", "sasrec-content", "generator", "teacher", "slmrec")


def model_type(kind: str) -> type[Model[ModelSettings]]:
    if kind not in KINDS:
        raise unknown_name("model", kind, KINDS)
    return KINDS[kind]


def load_model(folder: str | Path, device: str = "auto") -> Model[ModelSettings]:
    """Open a saved model of any kind, such as `RUN/models/sasrec`."""
    path = Path(folder)
    inside = sorted(manifest.parent for manifest in path.glob(f"models/[!.]*/{MODEL.manifest}"))
    if inside and not MODEL.is_at(path):
        raise InputError(f"{path} is a whole run. Name one of its models: {', '.join(map(str, inside))}.")
    return model_type(str(MODEL.read(path).get("kind"))).load(path, device)
