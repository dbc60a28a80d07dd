"""The server as a Ray Serve deployment. It also needs `ray[serve]`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ray import serve
from starlette.applications import Starlette

from ferrule._loading import Path
from ferrule.serve import Settings, create_app

__all__ = ["application"]


def application(
    models: Iterable[Path], settings: Settings | None = None, *, num_replicas: int = 1, cpus_per_replica: int = 1
) -> Any:
    """What `ray.serve.run` takes. Each replica loads the models itself, so every node must be able to reach them."""
    paths, given = list(models), settings or Settings()
    own = dataclasses.replace(given, threads=given.threads or cpus_per_replica)

    def build() -> Starlette:
        return create_app(paths, own)

    # Ray would otherwise hold requests back, which could then neither be batched nor refused.
    deployment = serve.deployment(
        serve.ingress(build)(),
        name="ferrule",
        num_replicas=num_replicas,
        max_ongoing_requests=2 * len(paths) * own.max_concurrent_requests,
        ray_actor_options={"num_cpus": cpus_per_replica},
    )
    return deployment.bind()
