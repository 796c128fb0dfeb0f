"""A GPU's device object in this process, with its tensors on the CPU."""

from types import SimpleNamespace

import torch


def opened(monkeypatch, kind, gpu):
    ones = torch.ones
    monkeypatch.setenv("HIPBLASLT_ALLOW_TF32", "0")
    monkeypatch.setattr(torch, "ones", lambda size, device: ones(size))
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    properties = SimpleNamespace(multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda ordinal: properties)
    for step in ("_check_build", "_ordinal", "_identify", "select"):
        monkeypatch.setattr(kind, step, lambda *arguments: 0)
    device = kind(gpu)
    monkeypatch.setattr(torch, "ones", ones)
    device.torch_device = torch.device("cpu")
    return device
