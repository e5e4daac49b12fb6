"""One item as the text of a prompt, with its images and recordings set aside."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fair_mapie.substantive._decision_makers.attachments import attach, is_media

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionContentPartParam as Part

_MEDIA_SUFFIX = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg)$", re.I)


def render_item(item: Any) -> tuple[str, list[Part]]:
    """Return the item's text, and its images and recordings."""
    attachments: list[Part] = []
    if isinstance(item, Mapping):
        lines = []
        for name, value in item.items():
            text = _render_value(value, attachments)
            lines.append(f"{name}: {text}")
        return "\n".join(lines), attachments
    if not isinstance(item, str) and not is_media(item):
        raise TypeError(
            "An item must be a text, a table row with column names, or an image or "
            f"recording (a Path, bytes or a PIL image); got {type(item).__name__}. "
            "Wrap features in a DataFrame, and pixels in PIL.Image.fromarray."
        )
    text = _render_value(item, attachments)
    return text, attachments


def _render_value(value: Any, attachments: list[Part]) -> str:
    """Return a value's text. An image or a recording is added to `attachments`."""
    if is_media(value):
        attachment = attach(value)
        attachments.append(attachment)
        kind = "image" if attachment["type"] == "image_url" else "recording"
        return f"(the attached {kind})"
    if isinstance(value, str):
        _check_not_file_name(value)
        return str(value)
    if not pd.api.types.is_scalar(value):
        _check_holds_no_file(value)
        if isinstance(value, np.ndarray):
            # NumPy would shorten a long array to "...".
            return str(value.tolist())
        return str(value)
    if pd.isna(value):
        return "(missing)"
    if isinstance(value, float | np.floating):
        return _render_float(float(value))
    return str(value)


def _render_float(value: float) -> str:
    """Write 37.0 as 37, and a float32's 0.1 without the digits that widening adds."""
    with np.errstate(over="ignore"):
        as_float32 = np.float32(value)
    fits_float32 = float(as_float32) == value
    # A float32's shortest form would round the last digits of a large whole number.
    if fits_float32 and not value.is_integer():
        return np.format_float_positional(as_float32, trim="-")
    return np.format_float_positional(value, trim="-")


def _check_not_file_name(text: str) -> None:
    if not _MEDIA_SUFFIX.search(text):
        return
    # A sentence may end in a file's name, and is text all the same.
    is_one_word = len(text.split()) == 1
    if is_one_word or os.path.isfile(text):
        raise ValueError(
            f"The item holds {text!r}, a file name that would be sent as text and may "
            "give the label away. Pass a pathlib.Path to send the file's content, or "
            "put the name in quotes to send it as text."
        )


def _check_holds_no_file(value: Any) -> None:
    """Refuse files within a cell's list or dict, which is shown as it prints."""
    if is_media(value):
        raise ValueError(
            "The item has a file inside a list or a dict. It would be sent as text, "
            "with any name, which may give the label away. Give each image or "
            "recording a column of its own, as a pathlib.Path, bytes or a PIL image."
        )
    if isinstance(value, str):
        _check_not_file_name(value)
    elif isinstance(value, np.ndarray):
        _check_holds_no_file(value.tolist())
    elif isinstance(value, Mapping):
        _check_holds_no_file(list(value.values()))
    elif isinstance(value, list | tuple | set | pd.Series):
        for part in value:
            _check_holds_no_file(part)
