"""Pretrained PyTorch models, their exports, and a fault to plant in each. Importing needs torch."""

import torch
import transformers
from torch import nn


class Wrapped(nn.Module):
    """Takes its inputs in order and gives one tensor, as both exporters want it."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)))[0]


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    texts = ["The capital of France is", "Hello there"]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    return model, {"input_ids": batch.input_ids, "attention_mask": batch.attention_mask}


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, {"pixel_values": torch.randn(1, 3, 96, 96)}


def whisper():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, {"input_features": 0.5 * torch.randn(1, 80, 3000)}


def wrong_gelu(model):
    name = "encoder.layer.2.intermediate.intermediate_act_fn"
    model.set_submodule(name, nn.GELU("tanh").eval())
    return name


def wrong_epsilon(model):
    name = "resnet.encoder.stages.1.layers.2.layer.1"
    model.get_submodule(name).normalization.eps = 0.1
    return name


def wrong_bias(model):
    name = "layers.2.fc1"
    model.get_submodule(name).bias.data += 0.05
    return name


MODELS = {
    "minilm": (minilm, wrong_gelu),
    "resnet": (resnet, wrong_epsilon),
    "whisper": (whisper, wrong_bias),
}


def exported(name, dynamo, folder):
    """The module, its feeds and its file, which is exported only if the folder lacks it."""
    torch.manual_seed(0)
    model, feeds = MODELS[name][0]()
    module, path = (
        Wrapped(model, *feeds).eval(),
        folder / f"{name}_{'dynamo' if dynamo else 'traced'}.onnx",
    )
    if not path.exists():
        partial = path.with_suffix(".partial")
        options = {"dynamo": dynamo, "external_data": False, "verbose": False}
        torch.onnx.export(
            module, tuple(feeds.values()), partial, input_names=list(feeds), **options
        )
        partial.rename(path)
    return module, {key: value.numpy() for key, value in feeds.items()}, path
