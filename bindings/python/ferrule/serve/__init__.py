"""A server for models, with the Open Inference Protocol and OpenAI's. It needs the extra `ferrule[serve]`."""

try:
    from ferrule.serve._app import create_app
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; the server needs: pip install 'ferrule[serve]'", name=error.name) from error
from ferrule.serve._settings import Settings

__all__ = ["Settings", "create_app"]
