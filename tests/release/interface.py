"""Describes the Python interface, the settings and the command line, through public names alone."""

import dataclasses
import inspect
import json
from typing import Literal, get_args, get_origin

import polars as pl
import typer

import recsmith
from recsmith.cli.main import app
from tests.release.samples import RUN, STORED, OwnModel, OwnQuantizer

_PROTOCOLS = ("slmrec", "full", "forge")
_SPECIAL_METHODS = ("__len__", "__getitem__", "__iter__", "__call__")


def plain(value):
    """As JSON holds it. Other objects are not compared, since their classes may move."""
    return json.loads(json.dumps(value, default=lambda _: "<object>"))


def stored_models():
    models = [recsmith.load_model(folder, "cpu") for folder in sorted(RUN.glob("models/*"))]
    return {model.kind: model for model in models}


def instances(models):
    """One of each exported class by its name, and of each other class that users meet by the way to it."""
    data = recsmith.load(RUN / "log.csv", RUN / "items.csv", embeddings=RUN / "vectors.parquet")
    split = data.leave_one_out()
    bundle = recsmith.SidBundle.load(STORED / "sids-1/bundles/rq-kmeans")
    sasrec = models["sasrec"]
    found = {name: getattr(recsmith, name)("message") for name in ("InputError", "RecsmithError")}
    for name in recsmith.__all__:
        exported = getattr(recsmith, name)
        if getattr(exported, "kind", None) in models:
            found[name] = models[exported.kind]
    return found | {
        "Catalogue": data.catalogue,
        "Dataset": data,
        "Evaluation": recsmith.evaluate(sasrec, split, "full"),
        "Quantizer": OwnQuantizer(),
        "Queries": split.test.queries,
        "Recommender": OwnModel(data.catalogue),
        "SemanticIds": bundle.table,
        "SidBundle": bundle,
        "Split": split,
        "bundle.record": bundle.record,
        "data.provenance": data.provenance,
        "load_model(teacher-inner)": models["teacher-inner"],
        "model.recommend()": sasrec.recommend(split.test.queries, 3),
        "model.record": sasrec.record,
        "model.suggest()": sasrec.suggest(["item-6"]),
        "split.test": split.test,
        "split.train": split.train,
    }


def parameters(function):
    """Each as `kind name` or `kind name=default`, with the default in JSON."""
    return [
        f"{each.kind.name.lower()} {each.name}"
        + ("" if each.default is each.empty else f"={json.dumps(plain(each.default))}")
        for each in inspect.signature(function).parameters.values()
    ]


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "recsmith"


def _members(instance):
    names = set(vars(instance))
    for cls in filter(_is_ours, type(instance).__mro__):
        names |= {*vars(cls), *inspect.get_annotations(cls)}
    if dataclasses.is_dataclass(instance):
        names |= {field.name for field in dataclasses.fields(instance)}
    public = [name for name in names if not name.startswith("_") or name in _SPECIAL_METHODS]
    return sorted(name for name in public if hasattr(instance, name))


def _member(instance, name):
    value = getattr(instance, name)
    if not inspect.isroutine(value):
        return {}
    on_class = isinstance(inspect.getattr_static(instance, name), classmethod | staticmethod)
    return {"parameters": parameters(value)} | ({"on_class": True} if on_class else {})


def python_list(owners):
    found = {"__version__": {}}
    for name in sorted(recsmith.__all__):
        exported = getattr(recsmith, name)
        is_error = inspect.isclass(exported) and issubclass(exported, Exception)
        found[name] = {} if is_error else {"parameters": parameters(exported)}
        if inspect.isclass(exported):
            bases = [base.__name__ for base in exported.__mro__[1:-1]]
            found[name]["bases"] = [base for base in bases if base in (*recsmith.__all__, "Exception", "ValueError")]
    for owner, instance in sorted(owners.items()):
        found |= {f"{owner}.{name}": _member(instance, name) for name in _members(instance)}
    return found


def _defaults(settings_type):
    fields = settings_type.model_fields.items()
    return {name: plain(field.get_default(call_default_factory=True)) for name, field in fields}


def _embed_defaults(folder):
    """The settings have no public class, but a fusion stores them. Passing them back shows that each is taken."""
    items = pl.read_parquet(STORED / "sids-1/items.parquet")
    recsmith.embed(items, folder / "default.parquet", cache=folder / "cache")
    stored = json.loads((folder / "default.fusion/fusion.json").read_text())["settings"]
    recsmith.embed(items, folder / "given.parquet", cache=folder / "cache", **stored | {"device": "cpu"})
    return stored


def settings_list(models, folder):
    groups = {f"model {kind}": _defaults(type(model).settings_type) for kind, model in models.items()}
    for bundle in sorted(STORED.glob("sids-1/bundles/*")):
        quantizer = recsmith.SidBundle.load(bundle).quantizer
        groups[f"quantizer {quantizer.kind}"] = _defaults(quantizer.settings_type)
    groups["embed"] = _embed_defaults(folder)
    split = recsmith.load(RUN / "log.csv").leave_one_out()
    for name in _PROTOCOLS:
        groups[f"protocol {name}"] = dict.fromkeys(recsmith.evaluate(models["popularity"], split, name).metrics)
    found = {}
    for group, values in groups.items():
        found[group] = None
        found |= {f"{group} {name}": value for name, value in values.items()}
    return found


def _choices(parameter):
    annotation = parameter.type_descriptor.annotation
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


def command_list(command=None, path="recsmith"):
    """Each alias has its own entry. An argument goes by its place, since users never type its name."""
    command = command or typer.main.get_command(app)
    found = {path: {}}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        is_argument = each in arguments
        entry = {
            "takes_value": is_argument or not each.is_flag,
            "repeats": each.multiple or each.nargs == -1,
            "required": each.required,
            "default": plain(each.default),
            "choices": _choices(each),
        }
        names = [f"argument {arguments.index(each) + 1}"] if is_argument else [*each.opts, *each.secondary_opts]
        found |= {f"{path} {name}": entry for name in names}
    for name, inner in getattr(command, "commands", {}).items():
        found |= command_list(inner, f"{path} {name}")
    return found
