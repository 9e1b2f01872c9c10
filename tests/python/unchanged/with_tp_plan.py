import os
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 30, "num_hidden_layers": 2}
whole = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2))
folder = f"{sys.argv[1]}/{os.environ['RANK']}"
whole.save_pretrained(folder)

split = AutoModelForCausalLM.from_pretrained(folder, tp_plan="auto")
tokens = torch.tensor([[1, 2, 3]])
with torch.no_grad():
    torch.testing.assert_close(split(tokens).logits, whole(tokens).logits)
