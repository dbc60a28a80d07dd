#!/usr/bin/env python3
"""The usual hand-made server of embeddings, FastAPI around ONNX Runtime: handmade_server.py FOLDER --port N"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Tokenizer


class Request(BaseModel):
    model: str
    input: str


def create_app(folder: Path) -> Any:
    session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()  # Its file pads every text to 128 tokens, which would handicap this server.

    def embed(request: Request) -> dict[str, Any]:
        tokens = tokenizer.encode(request.input)
        feed = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = session.run(None, {name: np.array([row], np.int64) for name, row in feed.items()})[0]
        return {"model": request.model, "data": [{"index": 0, "embedding": states[0].mean(0).tolist()}]}

    app = FastAPI()
    app.post("/v1/embeddings")(embed)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    uvicorn.run(create_app(arguments.folder), port=arguments.port, access_log=False)
