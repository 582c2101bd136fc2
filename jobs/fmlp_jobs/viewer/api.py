"""The JSON API: each route's parameters, and the handler that runs on a snapshot."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from fmlp_jobs.errors import FmlpError
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.storage import describe_os_error
from fmlp_jobs.viewer import changes, export, grid, labeling, lesion, masks, requests
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.images import ImageService
from fmlp_jobs.viewer.index import Index, Snapshot
from fmlp_jobs.viewer.mask_analysis import analyze_mask
from fmlp_jobs.viewer.query import Query, parse_query
from fmlp_jobs.viewer.similarity import find_related_rows


def _create_json_response(content: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


async def _parse_parameters[Parameters: BaseModel](request: Request, model: type[Parameters]) -> Parameters:
    try:
        if request.method == "POST":
            return model.model_validate_json(await request.body())
        return model.model_validate({**request.query_params, "where": request.query_params.getlist("where")})
    except ValidationError as error:
        first_error = error.errors()[0]
        raise RequestError(
            f"Invalid {'.'.join(map(str, first_error['loc'])) or 'request'}: {first_error['msg']}."
        ) from error


def _create_route[Parameters: BaseModel](
    method: str, path: str, model: type[Parameters], respond: Callable[[Parameters], Any]
) -> Route:
    """Return a route that calls `respond` in a thread. Its result is a `Response`, or is sent as JSON."""

    async def handle_request(request: Request) -> Response:
        try:
            result = await run_in_threadpool(respond, await _parse_parameters(request, model))
        except RequestError as error:
            return _create_json_response({"error": str(error)}, error.status)
        except (FmlpError, OSError) as error:
            message = f"Storage failed: {describe_os_error(error)}." if isinstance(error, OSError) else str(error)
            return _create_json_response({"error": message}, HTTPStatus.SERVICE_UNAVAILABLE)
        return result if isinstance(result, Response) else _create_json_response(result)

    return Route(f"/{path}", handle_request, methods=[method])


def _parse_query(snapshot: Snapshot, request: requests.QueryRequest) -> Query:
    return parse_query(snapshot, request.search, request.where, request.sort)


def _find_row(snapshot: Snapshot, request: requests.RowRequest) -> RowAddress:
    return snapshot.find_row(request.uri, request.part)


def create_api_routes(index: Index, images: ImageService) -> list[Route]:
    """Return the routes, with paths relative to `api/`."""
    routes = []

    def register_route[Parameters: BaseModel](
        method: str, path: str, model: type[Parameters], invalidates: bool = False
    ) -> Callable[[Callable[[Snapshot, Parameters], Any]], None]:
        """Return a decorator that adds a route. If `invalidates`, the next request gets a new snapshot."""

        def add_route(function: Callable[[Snapshot, Parameters], Any]) -> None:
            def respond(parameters: Parameters) -> Any:
                result = index.call_with_snapshot(lambda snapshot: function(snapshot, parameters))
                if invalidates:
                    index.invalidate_snapshot()
                return result

            routes.append(_create_route(method, path, model, respond))

        return add_route

    def get_version(_: requests.EmptyRequest) -> dict[str, str]:
        index.invalidate_snapshot()
        return index.call_with_snapshot(lambda snapshot: {"version": snapshot.version})

    routes.append(_create_route("GET", "version", requests.EmptyRequest, get_version))

    @register_route("GET", "columns", requests.EmptyRequest)
    def list_columns(snapshot: Snapshot, _: requests.EmptyRequest) -> Any:
        return [column._asdict() for column in snapshot.list_columns()]

    @register_route("GET", "values", requests.ColumnRequest)
    def summarize_column(snapshot: Snapshot, request: requests.ColumnRequest) -> Any:
        return grid.summarize_column(snapshot, request.column)

    @register_route("GET", "facets", requests.EmptyRequest)
    def count_facet_values(snapshot: Snapshot, _: requests.EmptyRequest) -> Any:
        return grid.count_facet_values(snapshot)

    @register_route("GET", "rows", requests.QueryRequest)
    def read_page(snapshot: Snapshot, request: requests.QueryRequest) -> Any:
        return grid.read_page(snapshot, _parse_query(snapshot, request), request.offset, request.limit)

    @register_route("GET", "export", requests.QueryRequest)
    def export_rows(snapshot: Snapshot, request: requests.QueryRequest) -> Response:
        content = export.export_rows(snapshot, _parse_query(snapshot, request))
        headers = {"Content-Disposition": 'attachment; filename="lesions.csv"'}
        return StreamingResponse(content, headers=headers, media_type="text/csv")

    @register_route("POST", "outlines", requests.OutlinesRequest)
    def trace_outlines(snapshot: Snapshot, request: requests.OutlinesRequest) -> Any:
        return grid.trace_outlines(snapshot, [_find_row(snapshot, row) for row in request.rows])

    @register_route("GET", "image", requests.ImageRequest)
    def load_jpeg(snapshot: Snapshot, request: requests.ImageRequest) -> Response:
        return Response(
            images.load_jpeg(snapshot, _find_row(snapshot, request), request.thumbnail), media_type="image/jpeg"
        )

    @register_route("GET", "lesion", requests.RowRequest)
    def describe_lesion(snapshot: Snapshot, request: requests.RowRequest) -> Any:
        return lesion.describe_lesion(snapshot, _find_row(snapshot, request))

    @register_route("GET", "distributions", requests.EmptyRequest)
    def compute_distributions(snapshot: Snapshot, _: requests.EmptyRequest) -> Any:
        return lesion.compute_distributions(snapshot)

    @register_route("GET", "related", requests.RowRequest)
    def find_related(snapshot: Snapshot, request: requests.RowRequest) -> Any:
        return find_related_rows(snapshot, _find_row(snapshot, request))

    @register_route("GET", "mask", requests.RowRequest)
    def analyze_current_mask(snapshot: Snapshot, request: requests.RowRequest) -> Any:
        address = _find_row(snapshot, request)
        return analyze_mask(snapshot, images, address, masks.load_mask(snapshot, address))

    @register_route("POST", "stroke", requests.StrokeRequest)
    def analyze_edited_mask(snapshot: Snapshot, request: requests.StrokeRequest) -> Any:
        address = _find_row(snapshot, request)
        mask = masks.decode_mask(request.mask, masks.read_mask_shape(snapshot, address))
        edited_mask = masks.apply_stroke(mask, request.stroke) if request.stroke else np.zeros_like(mask)
        return analyze_mask(snapshot, images, address, edited_mask)

    @register_route("GET", "label-queue", requests.EmptyRequest)
    def create_label_queue(snapshot: Snapshot, _: requests.EmptyRequest) -> Any:
        return labeling.create_label_queue(snapshot)

    @register_route("GET", "thumbnail", requests.RowRequest)
    def read_thumbnail(snapshot: Snapshot, request: requests.RowRequest) -> Any:
        return labeling.read_thumbnail(snapshot, images, _find_row(snapshot, request))

    register_route("POST", "correction", requests.CorrectionRequest, invalidates=True)(changes.save_correction)
    register_route("POST", "exclusion", requests.ExclusionRequest, invalidates=True)(changes.save_exclusion)
    register_route("POST", "label", requests.LabelRequest, invalidates=True)(changes.save_border_label)
    return routes
