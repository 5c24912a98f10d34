"""The public interface. `lazy_loader` reads this file, and imports each name when it is first used."""

from .core.catalogue import Catalogue as Catalogue
from .core.dataset import Dataset as Dataset
from .core.errors import InputError as InputError
from .core.errors import RecsmithError as RecsmithError
from .core.quantizer import Quantizer as Quantizer
from .core.recommender import Recommender as Recommender
from .core.semantic_ids import SemanticIds as SemanticIds
from .core.split import Queries as Queries
from .core.split import Split as Split
from .data.loading import load as load
from .embedding.embed import embed as embed
from .evaluation.comparison import compare as compare
from .evaluation.evaluator import evaluate as evaluate
from .evaluation.online import online as online
from .evaluation.result import Evaluation as Evaluation
from .evaluation.scoring import score as score
from .experiment.sweep import sweep_sids as sweep_sids
from .io.tables.options import reading as reading
from .models.generative.generator import Generator as Generator
from .models.generative.generator_lm import GeneratorLM as GeneratorLM
from .models.language.into_sasrec import SASRecDistilled as SASRecDistilled
from .models.language.slmrec import SLMRec as SLMRec
from .models.language.teacher import Student as Student
from .models.language.teacher import Teacher as Teacher
from .models.registry import load_model as load_model
from .models.rules.item_knn import ItemKNN as ItemKNN
from .models.rules.popularity import Popularity as Popularity
from .models.sequential.bert4rec import BERT4Rec as BERT4Rec
from .models.sequential.caser import Caser as Caser
from .models.sequential.gru4rec import GRU4Rec as GRU4Rec
from .models.sequential.hgn import HGN as HGN
from .models.sequential.hstu import HSTU as HSTU
from .models.sequential.sasrec import SASRec as SASRec
from .models.sequential.sasrec import SASRecContent as SASRecContent
from .parallel.distributed import together as together
from .parallel.scale import scaling as scaling
from .sid.bundle import SidBundle as SidBundle
from .sid.commands import append_sids as append_sids
from .sid.commands import build_sids as build_sids
from .sid.commands import export_sids as export_sids
from .sid.commands import inspect_sids as inspect_sids
from .sid.sid_folders import append_sids_into as append_sids_into
from .sid.sid_folders import build_sids_into as build_sids_into

__version__: str
