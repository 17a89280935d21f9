"""A typical script around a class of `peers.py`: `CLASS COMMAND MODEL_DIRECTORY [DATA]`."""

import csv
import socket
import sys
from pathlib import Path

from support import peers


def read_input(path):
    """Return the texts and labels of a Parquet or CSV file. An empty label is None."""
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq

        table = pq.read_table(path)
        return table["text"].to_pylist(), table["label"].to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    labels = [float(cell) if cell[:1].isdigit() else cell or None for _, cell in rows]
    return [text for text, _ in rows], labels


def serve_model(model):
    """Run a plain FastAPI app. It predicts on the event loop, which is faster than on threads."""
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    class TextsRequest(BaseModel):
        texts: list[str]

    app = FastAPI()

    @app.post("/predict")
    async def predict(request: TextsRequest):
        labels = model.predict(request.texts)
        return JSONResponse({"predictions": [{"prediction": label} for label in labels]})

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def main(class_name, command, model_directory, data_path=None):
    model_directory = Path(model_directory)
    if command == "train":
        getattr(peers, class_name)().fit(*read_input(Path(data_path))).save(model_directory)
    elif command == "predict":
        texts, _ = read_input(Path(data_path))
        print(*peers.load_peer(model_directory).predict(texts), sep="\n")
    elif command == "serve":
        serve_model(peers.load_peer(model_directory))
    else:
        raise ValueError(f"command must be train, predict or serve, not {command!r}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
