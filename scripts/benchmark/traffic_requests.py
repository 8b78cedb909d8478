"""Prepares the requests that OpenAI and Anthropic accepted, to be sent to our own routes."""

import base64
from typing import Any

from traffic_reading import Json, Recording

ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
STATE_FIELDS = {"previous_response_id", "conversation", "prompt", "container"}
STATE_TYPES = {"item_reference", "compaction"}
PNG = (  # One pixel.
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def small_pdf() -> str:
    text = "BT /F1 12 Tf 20 50 Td (A small file) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Contents 4 0 R"
        "/Resources<</Font<</F1 5 0 R>>>>>>",
        f"<</Length {len(text)}>>\nstream\n{text}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    pdf, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(pdf):010} 00000 n \n"
        pdf += f"{number} 0 obj\n{each}\nendobj\n"
    pdf += f"{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{len(pdf)}\n%%EOF\n"
    return base64.b64encode(pdf.encode()).decode()


PDF = small_pdf()


def was_accepted(recording: Recording) -> bool:
    is_theirs = recording.provider in ("openai", "anthropic") and recording.api in ROUTES
    return is_theirs and recording.status == 200 and "model" in recording.request


def needs_state(request: Json) -> bool:
    """Whether a request names something that only its provider holds."""

    def names_state(value: Any) -> bool:
        if isinstance(value, dict):
            is_state = bool(value.get("file_id")) or str(value.get("type")) in STATE_TYPES
            return is_state or any(map(names_state, value.values()))
        return isinstance(value, list) and any(map(names_state, value))

    has_field = any(request.get(name) for name in STATE_FIELDS)
    return has_field or names_state(request.get("input") or request.get("messages"))


def with_small_files(value: Any) -> Any:
    """Replaces images and files, which the recordings cut short or give as web addresses."""
    if isinstance(value, list):
        return [with_small_files(each) for each in value]
    if not isinstance(value, dict):
        return value
    part = {name: with_small_files(each) for name, each in value.items()}
    image, source = f"data:image/png;base64,{PNG}", part.get("source")
    if part.get("type") in ("image_url", "input_image") and (url := part.get("image_url")):
        part["image_url"] = url | {"url": image} if isinstance(url, dict) else image
    elif isinstance(part.get("file_data") or part.get("file_url"), str):
        part.pop("file_url", None)
        part |= {"file_data": f"data:application/pdf;base64,{PDF}", "filename": "a.pdf"}
    elif isinstance(source, dict) and source.get("type") in ("url", "base64"):
        kind, data = ("image/png", PNG) if part.get("type") == "image" else ("application/pdf", PDF)
        part["source"] = {"type": "base64", "media_type": kind, "data": data}
    return part
