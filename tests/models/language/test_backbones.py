"""The teacher and its students, on each family of backbone."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import recsmith
from recsmith.models.language.teacher import LanguageModel, TeacherInner
from recsmith.nn import backbone
from recsmith.nn.packing import pack
from tests.helpers import CPU, queries_of, tiny

SHAPE = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "vocab_size": 300}
GROUPED = SHAPE | {"intermediate_size": 48, "num_key_value_heads": 1}
FAMILIES = {"llama": GROUPED, "qwen2": GROUPED, "gpt2": SHAPE | {"bos_token_id": 0, "eos_token_id": 0}}
PROMPTS = {"instruction": "abc", "response": "de"}


def saved_backbone(folder, family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family] | changes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    letters = Tokenizer(models.BPE({letter: token for token, letter in enumerate("abcde")}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("prompts", [{}, PROMPTS, {"instruction": "abc"}], ids=["bare", "both", "instruction"])
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_rows_equal_each_history_alone(zoo, tmp_path, family, prompts):
    model = zoo.fit(tiny("teacher", backbone=saved_backbone(tmp_path, family), max_epochs=1, **prompts))
    network = model.network
    histories = [[1, 2, 3], [4], list(range(30)), [5, 6]]
    assert [len(network.instruction), len(network.response)] == [len(prompts.get(name, "")) for name in PROMPTS]
    with torch.no_grad():
        alone = [
            torch.cat([network.instruction, network.lift(network.features[each]), network.response])
            for each in histories
        ]
        plain = [network.lower(network.decoder(inputs_embeds=each[None]).last_hidden_state[0, -1]) for each in alone]
    torch.testing.assert_close(model.hidden_states(queries_of(*histories)), torch.stack(plain), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_student_stands_alone(zoo, split, tmp_path, family):
    folder = saved_backbone(tmp_path / "backbone", family)
    teacher = zoo.fit(tiny("teacher", backbone=folder, layers=4, max_epochs=1, **PROMPTS))
    student = recsmith.SLMRec(layers=2, layer_stride=2, max_epochs=1, precision="bf16").fit(split, base=teacher)
    student.save(tmp_path / "student")
    shutil.rmtree(folder)
    loaded = recsmith.load_model(tmp_path / "student")
    queries = split.test.queries.take(slice(9))
    np.testing.assert_array_equal(loaded.score(queries), student.score(queries))
    weights = loaded.network.decoder.state_dict()
    assert len(backbone.find_layers(loaded.network.decoder)) == 2
    assert not [name for name, weight in weights.items() if "lora" in name or SHAPE["vocab_size"] in weight.shape]


@pytest.mark.parametrize("family", FAMILIES)
def test_pruning_keeps_the_pretrained_layers_that_were_asked_for(tmp_path, family):
    folder = saved_backbone(tmp_path, family)
    whole = backbone.find_layers(transformers.AutoModel.from_pretrained(folder))
    for stride, kept in ((1, [0, 1]), (3, [0, 3])):
        layers = backbone.find_layers(backbone.load_decoder(folder, 2, stride, False, CPU))
        torch.testing.assert_close(
            [each.state_dict() for each in layers], [whole[depth].state_dict() for depth in kept]
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_trains_the_mlp_alone_and_merging_changes_no_score(zoo, split, tmp_path, family, monkeypatch):
    folder = saved_backbone(tmp_path, family)
    queries = split.test.queries.take(slice(9))
    merge = LanguageModel._prepare_to_serve
    monkeypatch.setattr(LanguageModel, "_prepare_to_serve", lambda _: None)
    model = zoo.fit(tiny("teacher", backbone=folder, max_epochs=1))
    unmerged = model.score(queries)
    merge(model)
    np.testing.assert_allclose(model.score(queries), unmerged, atol=1e-4)
    before = transformers.AutoModel.from_pretrained(folder).state_dict()
    for name, weight in model.network.decoder.state_dict().items():
        assert torch.equal(weight, before[name]) != (".mlp." in name and name.endswith("weight")), name


@pytest.mark.parametrize("kind", ["teacher", "slmrec"])
def test_gradient_checkpointing_keeps_fewer_activations_and_changes_no_weight(zoo, kind):
    def train(checkpointing):
        sizes = []

        def keep(activation):
            sizes.append(activation.numel())
            return activation

        model = tiny(kind, max_epochs=1, gradient_checkpointing=checkpointing)
        base = zoo[model.base_types(zoo.split.catalogue)[0].kind]
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda activation: activation):
            model.fit(zoo.split, base=base)
        return model.network.state_dict(), sum(sizes)

    plain_weights, plain_size = train(checkpointing=False)
    weights, size = train(checkpointing=True)
    assert size < 0.5 * plain_size
    torch.testing.assert_close(weights, plain_weights, rtol=0, atol=0)


def test_unusable_backbones_are_explained(zoo, tmp_path):
    with pytest.raises(recsmith.InputError, match=r"Could not load.*set backbone"):
        zoo.fit(tiny("teacher", backbone=str(tmp_path)))
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(recsmith.InputError, match="not a decoder"):
        zoo.fit(tiny("teacher", backbone=str(tmp_path)))
    with pytest.raises(recsmith.InputError, match="width 32 cannot be compared"):
        zoo.fit(tiny("slmrec", backbone=saved_backbone(tmp_path / "narrow", "llama")))
    with pytest.raises(recsmith.InputError, match="16 positions"):
        zoo.fit(tiny("teacher", backbone=saved_backbone(tmp_path / "short", "gpt2", n_positions=16)))


def test_the_default_backbone_trains(zoo):
    model = zoo.fit(tiny("teacher", backbone=backbone.DEFAULT_BACKBONE, layers=1, max_epochs=2, learning_rate=2e-3))
    assert model.record.validation_score > 1.5 * recsmith.evaluate(zoo["popularity"], zoo.split).metrics["MRR"]


@pytest.mark.parametrize("family", FAMILIES)
def test_teacher_inner_gives_the_teachers_own_state_at_that_layer(zoo, split, tmp_path, family):
    teacher = zoo.fit(tiny("teacher", backbone=saved_backbone(tmp_path, family), layers=3, max_epochs=1))
    queries = queries_of([1, 2, 3])
    network = teacher.network
    before = teacher.score(queries)
    inner = TeacherInner(layers=2).fit(split, base=teacher)
    with torch.no_grad():
        state = network.run_decoder(pack(queries.histories, CPU), torch.tensor([2]), [2]).blocks[:, 0]
        final_norm = network.decoder.ln_f if family == "gpt2" else network.decoder.norm
        torch.testing.assert_close(inner.hidden_states(queries), network.lower(final_norm(state)))
    np.testing.assert_array_equal(teacher.score(queries), before)


def test_the_teacher_reads_item_text_unless_its_base_is_ids_only(zoo, split, tmp_path):
    texts = pl.Series([["ab", "cd", "abe", ""][item % 4] for item in range(len(split.catalogue))])
    with_text = split.with_catalogue(replace(split.catalogue, texts=texts))
    teacher = tiny("teacher", backbone=saved_backbone(tmp_path, "llama"), max_epochs=1, token_dim=8)
    tokens = teacher.fit(with_text, base=zoo["sasrec-content"]).network.content[:, -8:]
    assert torch.equal(tokens[0], tokens[4])
    assert tokens[:3].norm(dim=1).tolist() == pytest.approx([1, 1, 1])
    assert tokens[0] @ tokens[1] < 0.5
    assert tokens[3].norm() < 0.01
    assert teacher.fit(with_text, base=zoo["sasrec"]).network.content is None
