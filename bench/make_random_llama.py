#!/usr/bin/env python3
"""Saves a Llama of 1.07 billion random weights, with SmolLM2's tokenizer: make_random_llama.py FOLDER"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}

if __name__ == "__main__":
    config = AutoConfig.from_pretrained(SMALL, **SIZES, num_key_value_heads=8)
    AutoModelForCausalLM.from_config(config, dtype=torch.float16).save_pretrained(sys.argv[1])
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(sys.argv[1])
