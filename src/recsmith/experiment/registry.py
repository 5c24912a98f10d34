"""The built-in models by name."""

from pathlib import Path

from recsmith.core.errors import InputError, unknown_name
from recsmith.distill.inner import TeacherInner
from recsmith.distill.into_sasrec import SASRecDistilled
from recsmith.distill.slmrec import SLMRec
from recsmith.distill.teacher import Student, Teacher
from recsmith.generative.generator import Generator
from recsmith.generative.generator_lm import GeneratorLM
from recsmith.models.base import Model
from recsmith.models.bert4rec import BERT4Rec
from recsmith.models.caser import Caser
from recsmith.models.gru4rec import GRU4Rec
from recsmith.models.hgn import HGN
from recsmith.models.hstu import HSTU
from recsmith.models.item_knn import ItemKNN
from recsmith.models.popularity import Popularity
from recsmith.models.sasrec import SASRec, SASRecContent
from recsmith.storage.folders import MODEL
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
