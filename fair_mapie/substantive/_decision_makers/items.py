"""One item as the text of a prompt, with its images and recordings attached."""

import base64
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

# The part of a chat message that holds an image or a recording.
Attachment: TypeAlias = dict[str, Any]

_MEDIA_SUFFIX = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg)$", re.I)
# A format is told by the pattern of its first bytes, as bytes come without a name.
_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
    "wav": rb"RIFF....WAVE",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_PNG_MODES = {"1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"}
# The other modes with over 8 bits to a pixel. Pillow converts them by clipping.
_WIDE_MODES = {"F", "I", "I;16L", "I;16N"}


def render_item(item: Any) -> tuple[str, list[Attachment]]:
    """Return the item's text, and its images and recordings."""
    attachments: list[Attachment] = []
    if isinstance(item, Mapping):
        lines = [f"{name}: {_render_value(item[name], attachments)}" for name in item]
        return "\n".join(lines), attachments
    if not isinstance(item, str) and not _is_media(item):
        raise TypeError(
            "An item must be a text, a table row with column names, or an image or "
            f"recording (a Path, bytes or a PIL image); got {type(item).__name__}. "
            "Wrap features in a DataFrame, and pixels in PIL.Image.fromarray."
        )
    return _render_value(item, attachments), attachments


def _render_value(value: Any, attachments: list[Attachment]) -> str:
    """Return a value's text. An image or a recording is added to `attachments`."""
    if _is_media(value):
        attachment = _attach(value)
        attachments.append(attachment)
        kind = "image" if attachment["type"] == "image_url" else "recording"
        return f"(the attached {kind})"
    _check_holds_no_file(value)
    if isinstance(value, np.ndarray):
        # NumPy would shorten a long array to "...".
        return str(value.tolist())
    if is_missing(value):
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


def _check_holds_no_file(value: Any) -> None:
    """Refuse a file's name, or a file in a list or dict, which is shown as text."""
    if _is_media(value):
        raise ValueError(
            "The item has a file inside a list or a dict. It would be sent as text, "
            "with any name, which may give the label away. Give each image or "
            "recording a column of its own, as a pathlib.Path, bytes or a PIL image."
        )
    if isinstance(value, str) and _MEDIA_SUFFIX.search(value):
        # A sentence may end in a file's name, and is text all the same.
        if len(value.split()) == 1 or os.path.isfile(value):
            raise ValueError(
                f"The item holds {value!r}, a file name that would be sent as text and "
                "may give the label away. Pass a pathlib.Path to send the file's "
                "content, or put the name in quotes to send it as text."
            )
    elif isinstance(value, np.ndarray):
        _check_holds_no_file(value.tolist())
    elif isinstance(value, Mapping):
        _check_holds_no_file(list(value.values()))
    elif isinstance(value, list | tuple | set | pd.Series):
        for part in value:
            _check_holds_no_file(part)


def is_missing(value: Any) -> bool:
    """Tell whether this is one missing value. A list that holds some is not."""
    return pd.api.types.is_scalar(value) and pd.isna(value)


def is_pil_image(value: object) -> bool:
    """Tell a PIL image by one of its methods, as Pillow may not be installed."""
    return hasattr(value, "getpixel")


def _is_media(value: object) -> bool:
    return isinstance(value, bytes | os.PathLike) or is_pil_image(value)


def _attach(media: Any) -> Attachment:
    if isinstance(media, bytes):
        content = media
    elif isinstance(media, os.PathLike):
        content = Path(media).read_bytes()
    else:
        content = encode_png(_as_displayed(media))
    data = base64.b64encode(content).decode()
    for kind, signature in _SIGNATURES.items():
        if not re.match(signature, content, re.DOTALL):
            continue
        if kind in ("wav", "mp3"):
            audio = {"data": data, "format": kind}
            return {"type": "input_audio", "input_audio": audio}
        url = f"data:image/{kind};base64,{data}"
        return {"type": "image_url", "image_url": {"url": url}}
    raise ValueError(
        f"The item's file, which starts with {content[:12]!r}, is not PNG, JPEG, GIF, "
        "WebP, WAV or MP3. Convert it to one of those, or pass text as a str."
    )


def encode_png(image: Any) -> bytes:
    """Return the bytes of a PIL image's PNG file."""
    buffer = io.BytesIO()
    image.save(buffer, format="PNG")
    return buffer.getvalue()


def _as_displayed(image: Any) -> Any:
    """Turn an image upright, and convert it to a mode that PNG can hold."""
    from PIL import ImageOps

    # PNG drops a photo's EXIF orientation.
    image = ImageOps.exif_transpose(image)
    if image.mode in _WIDE_MODES:
        _check_holds_8_bit_picture(image)
    if image.mode not in _PNG_MODES:
        image = image.convert("RGB")
        # The profile describes the colour space that the image has just left.
        image.info.pop("icc_profile", None)
    return image


def _check_holds_8_bit_picture(image: Any) -> None:
    """Refuse pixels that don't tell which value is white, rather than guess at it."""
    pixels = np.asarray(image)
    fits_8_bits = np.isin(pixels, np.arange(256)).all()
    # In a picture of zeros and ones, 1 may well be white.
    if not fits_8_bits or pixels.max() == 1:
        raise ValueError(
            f"The item's image has the mode {image.mode!r} and pixels from "
            f"{pixels.min():g} to {pixels.max():g}, which doesn't tell what is black "
            "and what is white. Scale the pixels to run from 0 to 255, and pass "
            "PIL.Image.fromarray(pixels.astype('uint8'))."
        )
