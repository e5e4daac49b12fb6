"""One item as text and attachments, in the form that chat servers take."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionContentPartParam as Part

_IMAGES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
}
_RECORDINGS: dict[Literal["wav", "mp3"], bytes] = {
    "wav": rb"RIFF....WAVE",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_PNG_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "P", "RGB", "RGBA"}
_MEDIA_SUFFIX = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg)$", re.I)


def render_item(item: Any) -> tuple[str, list[Part]]:
    """Return the item's text, and its images and recordings."""
    attachments: list[Part] = []
    if isinstance(item, Mapping):
        lines = [f"{name}: {_render(v, attachments)}" for name, v in item.items()]
        return "\n".join(lines), attachments
    if not isinstance(item, str) and not _is_media(item):
        raise TypeError(
            "An item must be a text, a table row with column names, or an image or "
            f"recording (a Path, bytes or a PIL image); got {type(item).__name__}. "
            "Wrap features in a DataFrame, and pixels in PIL.Image.fromarray."
        )
    return _render(item, attachments), attachments


def _render(value: Any, attachments: list[Part]) -> str:
    if _is_media(value):
        attachments.append(_attach(value))
        kind = "image" if attachments[-1]["type"] == "image_url" else "recording"
        return f"(the attached {kind})"
    if isinstance(value, str):
        _check_not_file_name(value)
    elif not pd.api.types.is_scalar(value):
        _check_holds_no_file(value)
        # NumPy would shorten a long array to "...".
        return str(value.tolist() if isinstance(value, np.ndarray) else value)
    elif pd.isna(value):
        return "(missing)"
    elif isinstance(value, float | np.floating):
        return _render_float(float(value))
    return str(value)


def _render_float(value: float) -> str:
    """Write 37.0 as 37, and a float32's 0.1 without the digits that widening adds."""
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    exact = float(narrow) == value and not value.is_integer()
    return np.format_float_positional(narrow if exact else value, trim="-")


def _check_not_file_name(text: str) -> None:
    if _MEDIA_SUFFIX.search(text) and (len(text.split()) == 1 or os.path.isfile(text)):
        raise ValueError(
            f"The item holds {text!r}, a file name that would be sent as text and may "
            "give the label away. Pass a pathlib.Path to send the file's content, or "
            "put the name in quotes to send it as text."
        )


def _check_holds_no_file(value: Any) -> None:
    """Refuse files within a cell's list or dict, which is shown as it prints."""
    if _is_media(value):
        raise ValueError(
            "The item has a file inside a list or a dict. It would be sent as text, "
            "with any name, which may give the label away. Give each image or "
            "recording a column of its own, as a pathlib.Path, bytes or a PIL image."
        )
    if isinstance(value, str):
        _check_not_file_name(value)
    elif isinstance(value, np.ndarray):
        _check_holds_no_file(value.tolist())
    elif isinstance(value, Mapping | list | tuple | set | pd.Series):
        for part in value.values() if isinstance(value, Mapping) else value:
            _check_holds_no_file(part)


def _is_media(value: object) -> bool:
    return isinstance(value, bytes | os.PathLike) or hasattr(value, "getpixel")


def _attach(source: Any) -> Part:
    content = _read(source)
    data = base64.b64encode(content).decode()
    for image, signature in _IMAGES.items():
        if re.match(signature, content, re.DOTALL):
            url = f"data:image/{image};base64,{data}"
            return {"type": "image_url", "image_url": {"url": url}}
    for audio, signature in _RECORDINGS.items():
        if re.match(signature, content, re.DOTALL):
            return {
                "type": "input_audio",
                "input_audio": {"data": data, "format": audio},
            }
    raise ValueError(
        f"The item's file, which starts with {content[:12]!r}, is not PNG, JPEG, GIF, "
        "WebP, WAV or MP3. Convert it to one of those, or pass text as a str."
    )


def _read(source: Any) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes()
    from PIL import ImageOps

    # PNG drops a photo's note of its rotation, and can't hold every colour space.
    image = ImageOps.exif_transpose(source)
    if image.mode not in _PNG_MODES:
        image = image.convert("RGB")
        image.info.pop("icc_profile", None)
    buffer = io.BytesIO()
    image.save(buffer, format="PNG")
    return buffer.getvalue()
