"""Initialisation of a network from pretrained weights."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import load_checkpoint

from edge.core.errors import InputError

MIN_MATCHED_FRACTION = 0.25  # of the network's parameters; below this the file has another architecture


def load_pretrained_weights(network: Any, path: Path, sample_images: Tensor) -> None:
    """Load every tensor in `path` whose name and shape match a tensor of `network`.

    `sample_images` is a batch of training images, which calibrates the batch norms if `path` is an ONNX file.
    """
    is_onnx = path.suffix.lower() == ".onnx"
    try:
        pretrained = _read_onnx_tensors(path) if is_onnx else load_checkpoint(path.resolve())[0].float().state_dict()
    except Exception as error:  # neither loader raises a specific exception type
        raise InputError(
            f"{path} cannot be read as weights ({type(error).__name__}). Pass an Ultralytics .pt or a float .onnx."
        ) from error
    state_dict = network.state_dict()
    matched = {
        name: tensor
        for name, tensor in pretrained.items()
        if name in state_dict and tensor.shape == state_dict[name].shape
    }
    sizes = {name: tensor.numel() for name, tensor in network.named_parameters()}
    matched_fraction = sum(sizes.get(name, 0) for name in matched) / sum(sizes.values())
    if matched_fraction < MIN_MATCHED_FRACTION:
        raise InputError(
            f"Only {matched_fraction:.0%} of the parameters match {path}. Set --network to its architecture."
        )
    network.load_state_dict(matched, strict=False)
    if is_onnx:
        biases = {
            layer.bn: pretrained.get(f"{name}.conv.bias", torch.zeros(1))
            for name, layer in network.named_modules()
            if isinstance(layer, Conv) and f"{name}.conv.weight" in matched
        }
        _unfold_batch_norms(network, biases, sample_images)


def _read_onnx_tensors(path: Path) -> dict[str, Tensor]:
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    floats = (tensor for tensor in tensors if tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16))
    return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)).float() for tensor in floats}


def _unfold_batch_norms(network: Any, biases: dict[nn.Module, Tensor], sample_images: Tensor) -> None:
    """Set each batch norm to the identity plus its convolution's bias, since export folded it into that convolution."""

    def set_statistics(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.weight.copy_((variance + norm.eps).sqrt())
        norm.bias.copy_(mean + biases[norm])

    hooks = [norm.register_forward_pre_hook(set_statistics) for norm in biases]
    with torch.no_grad():
        network.eval()(sample_images)
    network.train()
    for hook in hooks:
        hook.remove()
