import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = accelerator.prepare(torch.nn.Linear(1, 1))
accelerator.backward(model(torch.tensor([[accelerator.process_index + 1.0]])).sum())
assert model.module.weight.grad.item() == 1.5
