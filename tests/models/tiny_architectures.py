"""Exports tiny random models, each with the tokens that transformers makes: tiny_architectures.py EXPORTER FOLDER

It is a program, since optimum needs an older transformers than the other tests have.
"""

import json
import sys
from pathlib import Path

import numpy as np

VOCABULARY, STOP, NEW_TOKENS = 500, 2, 40
PLAIN = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "max_position_embeddings": 512,
    "initializer_range": 0.25,
}
GROUPED = PLAIN | {"num_key_value_heads": 2, "head_dim": 16}
WINDOWED = GROUPED | {"sliding_window": 20}
MIXED = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}
TWO_STACKS = {"d_model": 64, "init_std": 0.25, "decoder_start_token_id": 1} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
}
OF_BOTH = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 32},
    "gemma2": MIXED | {"tie_word_embeddings": False},
    "phi3": GROUPED | {"original_max_position_embeddings": 512},
    "mistral": WINDOWED,
}
ARCHITECTURES = {
    "optimum": OF_BOTH
    | {
        "gemma3_text": MIXED | {"tie_word_embeddings": False},
        "phi": PLAIN,
        "gpt2": PLAIN,
        "gpt_neox": PLAIN,
        "gptj": PLAIN | {"rotary_dim": 8},
        "opt": PLAIN | {"ffn_dim": 128, "word_embed_proj_dim": 64, "init_std": 0.25},
        "bloom": PLAIN,
        "falcon": PLAIN,
        "t5": {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 1}
        | {"tie_word_embeddings": False, "initializer_factor": 1.5},
        "bart": TWO_STACKS | {"max_position_embeddings": 512, "forced_eos_token_id": None},
        "whisper": TWO_STACKS | {"max_source_positions": 1500, "begin_suppress_tokens": None},
    },
    "genai": OF_BOTH
    | {
        "mistral": GROUPED,  # This builder leaves the window out.
        "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
        "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
        "lfm2_moe": GROUPED
        | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1, "moe_intermediate_size": 64}
        | {"num_experts": 4, "num_experts_per_tok": 2},
        "qwen3_5": GROUPED
        | {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 16}
        | {"linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 64}
        | {
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [3, 3, 2],
                "mrope_interleaved": True,
            }
        },
    },
}


def encoder_inputs(name, seed):
    random = np.random.default_rng(seed)
    if name == "whisper":
        return {"input_features": random.standard_normal((1, 80, 3000), np.float32)}
    return {"input_ids": random.integers(3, VOCABULARY, (1, 9 + 14 * seed))} if name in ("t5", "bart") else {}


def model_of(name, sizes):
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = sizes | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": STOP}
    if name == "qwen3_5":
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
        return hf.Qwen3_5ForConditionalGeneration(hf.Qwen3_5Config(text_config=sizes, vision_config=vision)).eval()
    kind = {"whisper": hf.AutoModelForSpeechSeq2Seq, "t5": hf.AutoModelForSeq2SeqLM, "bart": hf.AutoModelForSeq2SeqLM}
    return kind.get(name, hf.AutoModelForCausalLM).from_config(hf.AutoConfig.for_model(name, **sizes)).eval()


def cases_of(name, model):
    import torch
    from transformers import GenerationMixin

    beams = {"num_beams": 3, "length_penalty": 0.7}
    cases = []
    for seed, (length, options) in enumerate(
        [(1, {}), (50, {}), (90, {}), (30, beams), (12, {"repetition_penalty": 1.4})]
    ):
        prompt = torch.from_numpy(np.random.default_rng(seed).integers(3, VOCABULARY, (1, length)))
        prompt[0, 0] = 1
        inputs = {key: torch.from_numpy(value) for key, value in encoder_inputs(name, seed).items()}
        inputs |= {"decoder_input_ids": prompt} if inputs else {"input_ids": prompt}
        if "input_ids" in inputs:
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        text = GenerationMixin.generate(model, **inputs, max_new_tokens=NEW_TOKENS, do_sample=False, **options)
        tokens = [*text[0, length:].tolist(), STOP]
        cases.append({"prompt": prompt[0].tolist(), "options": options, "tokens": tokens[: tokens.index(STOP)]})
    return cases


def export_with_optimum(name, model, folder):
    from optimum.exporters.onnx import onnx_export_from_model

    tasks = {"whisper": "automatic-speech-recognition", "t5": "text2text-generation", "bart": "text2text-generation"}
    onnx_export_from_model(model, folder, task=f"{tasks.get(name, 'text-generation')}-with-past", do_validation=False)


def export_with_genai(name, model, folder):
    import subprocess

    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    source = folder / "source"
    model.save_pretrained(source)
    words = models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, "w0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token=f"w{STOP}").save_pretrained(source)
    places = ["-i", source, "-o", folder, "-c", folder / "cache"]
    options = ["-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false", "exclude_embeds=false"]
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *places, *options], check=True)


if __name__ == "__main__":
    exporter, root = sys.argv[1], Path(sys.argv[2])
    # Optimum imports these if it can, and their newest releases refuse its transformers.
    sys.modules |= dict.fromkeys(["diffusers", "timm", "sentence_transformers"])
    for name in sys.argv[3:] or ARCHITECTURES[exporter]:
        if not (root / name / "cases.json").exists():
            model = model_of(name, ARCHITECTURES[exporter][name])
            cases = cases_of(name, model)
            {"optimum": export_with_optimum, "genai": export_with_genai}[exporter](name, model, root / name)
            (root / name / "cases.json").write_text(json.dumps(cases))
