"""The ASGI application: the page, its static files and the API, all under the token's path."""

from importlib.resources import files

import jinja2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from fmlp_jobs.reporting.palette import Color
from fmlp_jobs.reporting.source_images import ImageFetcher
from fmlp_jobs.runtime.record import RunRecord
from fmlp_jobs.storage import Location
from fmlp_jobs.viewer.api import create_api_routes
from fmlp_jobs.viewer.images import ImageService
from fmlp_jobs.viewer.index import Index
from fmlp_jobs.viewer.security import require_token

# The files in `reporting/templates/` that both the viewer and the review page use.
_SHARED_FILES = ("labeling.css", "labeling.js", "shortcuts.js")
_MAX_BODY_BYTES = 2_000_000
_MEDIA_TYPES = {"": "text/html", "css": "text/css", "js": "text/javascript"}


def _load_static_files(output_directory: Location) -> dict[str, bytes]:
    """Return the content of every static file by name. The page has the empty name."""
    loaders = [jinja2.PackageLoader("fmlp_jobs.viewer", "static"), jinja2.PackageLoader("fmlp_jobs.reporting")]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    page = environment.get_template("index.html").render(output_uri=output_directory.uri)
    css_variables = "".join(f"--{color.name.lower().replace('_', '-')}: {color.value};" for color in Color)
    static_files = [
        file for file in (files("fmlp_jobs.viewer") / "static").iterdir() if file.name.endswith((".css", ".js"))
    ]
    shared_files = [files("fmlp_jobs.reporting") / "templates" / name for name in _SHARED_FILES]
    return {
        "": page.encode(errors="replace"),
        "palette.css": f":root {{{css_variables}}}".encode(),
        **{file.name: file.read_bytes() for file in (*static_files, *shared_files)},
    }


def _create_file_route(name: str, content: bytes) -> Route:
    async def send_file(request: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    return Route(f"/{name}", send_file)


def create_app(output_directory: Location, record: RunRecord, token: str) -> ASGIApp:
    """Return the viewer of `output_directory`, at the path `/<token>/`. `record` provides the --source-* options."""
    api_routes = create_api_routes(Index(output_directory), ImageService(ImageFetcher(output_directory, record)))
    file_routes = [_create_file_route(name, content) for name, content in _load_static_files(output_directory).items()]
    routes = [Mount(f"/{token}", routes=[Mount("/api", routes=api_routes), *file_routes])]
    return require_token(Starlette(routes=routes, max_body_size=_MAX_BODY_BYTES), token)
