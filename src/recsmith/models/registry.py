"""The built-in models by name. A model's module is imported when its class is asked for, so names cost no torch."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

from recsmith.core.errors import unknown_name
from recsmith.models.base import Model

_CHEAPEST_FIRST = {
    "popularity": "rules.popularity:Popularity",
    "trending": "rules.trending:Trending",
    "repeat": "rules.trending:Repeat",
    "query-lookup": "rules.query_lookup:QueryLookup",
    "transitions": "rules.transitions:Transitions",
    "content-knn": "rules.transitions:ContentKNN",
    "transitions-content": "rules.transitions:TransitionsContent",
    "item-knn": "rules.item_knn:ItemKNN",
    "sasrec": "sequential.sasrec:SASRec",
    "gru4rec": "sequential.gru4rec:GRU4Rec",
    "caser": "sequential.caser:Caser",
    "hgn": "sequential.hgn:HGN",
    "hstu": "sequential.hstu:HSTU",
    "lightsans": "sequential.lightsans:LightSANs",
    "bert4rec": "sequential.bert4rec:BERT4Rec",
    "s3rec": "sequential.s3rec:S3Rec",
    "duorec": "sequential.duorec:DuoRec",
    "maerec": "sequential.maerec:MAERec",
    "sasrec-content": "sequential.sasrec:SASRecContent",
    "hybrid": "hybrid.model:Hybrid",
    "generator": "generative.generator:Generator",
    "generator-codes": "generative.generator:GeneratorCodes",
    "generator-lm": "generative.generator_lm:GeneratorLM",
    "tiger": "generative.tiger:Tiger",
    "p5": "generative.p5:P5",
    "student": "language.teacher:Student",
    "teacher": "language.teacher:Teacher",
    "teacher-untrained": "language.teacher:TeacherUntrained",
    "teacher-inner": "language.teacher:TeacherInner",
    "slmrec": "language.slmrec:SLMRec",
    "sasrec-distilled": "language.sasrec_distilled:SASRecDistilled",
}


class _LazyKinds(Mapping[str, type[Model]]):
    def __getitem__(self, kind: str) -> type[Model]:
        return resolve_name(f"recsmith.models.{_CHEAPEST_FIRST[kind]}")

    def __contains__(self, kind: object) -> bool:
        return kind in _CHEAPEST_FIRST

    def __iter__(self) -> Iterator[str]:
        return iter(_CHEAPEST_FIRST)

    def __len__(self) -> int:
        return len(_CHEAPEST_FIRST)


KINDS: Mapping[str, type[Model]] = _LazyKinds()
"""Each built-in model's class by its kind, in the order in which a run trains them."""
STREAMED_KIND = "generator-streamed"
"""What a run makes of `generator` on a streamed log. It cannot be asked for by name."""
DEFAULT_MODELS = (
    "popularity",
    "trending",
    "repeat",
    "query-lookup",
    "transitions",
    "content-knn",
    "transitions-content",
    "sasrec",
    "sasrec-content",
    "hybrid",
    "generator",
    "teacher",
    "slmrec",
)


def load_streamed_type() -> type[Model]:
    """Import the class of `STREAMED_KIND`."""
    return resolve_name("recsmith.models.generative.streamed:StreamedGenerator")


def model_type(kind: str) -> type[Model]:
    """Return the class of a built-in kind, or refuse the name and suggest the nearest."""
    if kind not in KINDS:
        raise unknown_name("model", kind, KINDS)
    return KINDS[kind]
